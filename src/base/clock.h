#pragma once

#include <algorithm>
#include <chrono>

namespace shardwright {

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Paces something that a loop does now and then. It is due at once.
class Every {
 public:
  explicit Every(double seconds) : seconds_(seconds) {}

  bool is_due() {
    if (steady_seconds() < next_) return false;
    next_ = steady_seconds() + seconds_;
    return true;
  }
  void make_due() { next_ = 0; }

 private:
  double seconds_;
  double next_ = 0;
};

/// Seconds in which this process was there to listen. A job that is suspended and continued, as by
/// Ctrl-Z or Slurm, must not take the pause for its peers' silence. Tick it several times a second.
class AwakeClock {
 public:
  void tick() {
    const double time = steady_seconds();
    now_ += std::min(time - last_tick_, 0.5);
    last_tick_ = time;
  }
  double now() const { return now_; }

 private:
  double last_tick_ = steady_seconds();
  double now_ = 0;
};

}  // namespace shardwright
