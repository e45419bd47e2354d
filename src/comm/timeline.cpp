#include "comm/timeline.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>

#include <utility>

namespace shardwright {
namespace {

struct Stopwatch {
  Timeline& timeline;
  std::string name;
  Activity waiting;

  template <typename Call>
  auto during(Activity activity, const Call& call) const {
    const size_t span = timeline.open(activity, name);
    auto result = call();
    timeline.close(span);
    return result;
  }
};

class TimedOperation : public Operation {
 public:
  TimedOperation(Handle inner, Stopwatch watch)
      : inner_(std::move(inner)), watch_(std::move(watch)) {}

  // On a CPU, polling is what moves the data.
  bool poll() override {
    if (!watch_.timeline.follows_host()) return inner_->poll();
    return watch_.during(Activity::communication, [&] { return inner_->poll(); });
  }
  void wait() override { timed(&Operation::wait); }
  void wait_for_outputs() override { timed(&Operation::wait_for_outputs); }

 private:
  void timed(void (Operation::*wait_for)()) {
    const size_t span = watch_.timeline.open(watch_.waiting, watch_.name);
    (*inner_.*wait_for)();
    watch_.timeline.close(span);
  }

  Handle inner_;
  Stopwatch watch_;
};

class Timed : public Communicator {
 public:
  Timed(std::unique_ptr<Communicator> inner, Stopwatch watch)
      : Communicator(inner->index(), inner->size()),
        inner_(std::move(inner)),
        watch_(std::move(watch)) {}

 protected:
  Handle start(Collective collective) override {
    return timed(name_of(collective.kind), [&] { return inner_->run(std::move(collective)); });
  }
  Handle start(std::vector<Message> messages) override {
    return timed("messages", [&] { return inner_->post(std::move(messages)); });
  }

 private:
  template <typename Start>
  Handle timed(std::string_view operation, const Start& start_inner) {
    Stopwatch watch{watch_.timeline, fmt::format("{}.{}", watch_.name, operation), watch_.waiting};
    // Starting takes a GPU's time only if it blocks, as it does through host memory.
    const bool moves_data = watch.timeline.follows_host();
    Handle started =
        watch.during(moves_data ? Activity::communication : watch.waiting, start_inner);
    return std::make_unique<TimedOperation>(std::move(started), std::move(watch));
  }

  std::unique_ptr<Communicator> inner_;
  Stopwatch watch_;
};

}  // namespace

void Timeline::start() {
  running_ = true;
  events_in_use_ = 0;
}

void Timeline::discard() {
  running_ = false;
  spans_.clear();
}

double Timeline::now() {
  if (follows_host()) return steady_seconds();
  if (events_in_use_ == events_.size()) {
    events_.emplace_back(device_.type(), c10::EventFlag::BACKEND_DEFAULT);  // It keeps the time.
  }
  events_[events_in_use_].record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  return static_cast<double>(events_in_use_++);
}

size_t Timeline::open(Activity activity, std::string name) {
  lifeline_.enter(name, /*waiting=*/activity != Activity::compute);
  if (!running_) return 0;
  spans_.push_back({activity, std::move(name), now()});
  return spans_.size() - 1;
}

void Timeline::close(size_t span) {
  lifeline_.leave();
  if (running_) spans_[span].end = now();
}

std::vector<Span> Timeline::finish() {
  running_ = false;
  if (!follows_host()) {
    const c10::Event& last = events_[static_cast<size_t>(now())];
    last.synchronize();
    const double time_of_last = steady_seconds();
    for (Span& span : spans_) {
      for (double* time : {&span.start, &span.end}) {
        *time = time_of_last - events_[static_cast<size_t>(*time)].elapsedTime(last) / 1000;
      }
    }
  }
  return std::exchange(spans_, {});
}

std::unique_ptr<Communicator> make_timed(std::unique_ptr<Communicator> inner, Timeline& timeline,
                                         std::string purpose, Activity waiting) {
  return std::make_unique<Timed>(std::move(inner),
                                 Stopwatch{timeline, std::move(purpose), waiting});
}

}  // namespace shardwright
