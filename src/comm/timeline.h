#pragma once

#include <c10/core/Device.h>
#include <c10/core/Event.h>

#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "comm/communicator.h"
#include "launch/lifeline.h"

namespace shardwright {

enum class Activity {
  compute,        ///< Spans of the other two kinds may lie inside it.
  communication,  ///< Only what computation did not hide.
  idle,           ///< Waiting for another pipeline stage.
};

struct Span {
  Activity activity = Activity::compute;
  std::string name;
  // Seconds on the machine's steady clock.
  double start = 0;
  double end = 0;
};

/// What a rank did, and when. On a GPU the times are those of its stream, not of the host, and
/// taking them makes no one wait. The open spans are also what the rank's heartbeats report.
class Timeline {
 public:
  Timeline(at::Device device, Lifeline& lifeline) : device_(device), lifeline_(lifeline) {}

  /// Nothing is kept before this, or after `discard`.
  void start();
  void discard();
  bool follows_host() const { return device_.is_cpu(); }

  /// Returns what `close` takes.
  size_t open(Activity activity, std::string name);
  void close(size_t span);

  /// Waits for the device, and returns the spans since `start`, in the order of their opening.
  std::vector<Span> finish();

 private:
  double now();

  at::Device device_;
  Lifeline& lifeline_;
  bool running_ = false;
  std::vector<Span> spans_;
  std::vector<c10::Event> events_;  // Until `finish`, a GPU's times are indices into these.
  size_t events_in_use_ = 0;
};

/// A group whose calls appear in `timeline`, named "purpose.operation". Waits count as `waiting`,
/// and moving data as communication.
std::unique_ptr<Communicator> make_timed(std::unique_ptr<Communicator> inner, Timeline& timeline,
                                         std::string purpose, Activity waiting);

}  // namespace shardwright
