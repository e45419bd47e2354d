#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "launch/net/channel.h"
#include "layout/mesh.h"
#include "serve/scheduler.h"

namespace shardwright {

/// The request is sound, and may succeed later.
struct Unavailable : Failure {
  using Failure::Failure;
};

struct PromptTooLong : InputError {
  using InputError::InputError;
};

/// Throws PromptTooLong.
void check_length(int64_t tokens, int64_t context);

/// The events of one request's prompts. Destroying it cancels them.
class Stream {
 public:
  Stream() = default;
  Stream(Stream&&) = default;
  ~Stream();

  /// All that have come, after waiting up to `seconds` for the first.
  std::vector<Event> take(double seconds);
  void cancel(int choice) { sequences_[choice]->cancel(); }

 private:
  friend class Service;
  struct Mailbox {
    std::mutex mutex;
    std::condition_variable filled;
    std::vector<Event> events;
  };

  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::vector<Scheduler::Pointer> sequences_;
};

/// The head of a served model: it takes prompts from any thread, and drives the ranks from its own.
/// It outlives them. When one is lost it fails what is in flight, and waits for all to call again.
class Service {
 public:
  struct Settings {
    Mesh mesh;
    BatchLimits limits;
    int64_t most_waiting = 256;
    int64_t vocabulary_size = 0;
    double longest_step = 0;  ///< In seconds. After that, the ranks are given up.
  };

  /// Ranks call `listener`, and prove that they hold `token`.
  Service(Settings settings, Descriptor listener, std::string token);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  /// Tells the ranks to end.
  ~Service();

  void wait_until_ready();
  /// Throws InputError, or Unavailable.
  Stream submit(std::vector<Prompt> prompts);

  struct Status {
    std::string trouble;  ///< Empty while every rank is serving.
    std::vector<bool> ranks_ready;
    int64_t context = 0;
    Scheduler::Load load;
    Scheduler::Totals totals;
  };
  Status status() const;

 private:
  struct Line {
    Channel channel;
    double opened = 0;
    std::optional<int> rank;
    std::deque<Outcome> outcomes;
  };

  void run(const std::stop_token& stop);
  void listen_to_ranks();
  void seat(Line& line, const Ready& ready);
  void lose(std::string trouble);
  void find_stall();
  void advance_replicas();
  void collect_outcomes(int replica);
  void start_step(int replica, Step step);
  void check(const Prompt& prompt) const;
  void wake() const;

  const Settings settings_;
  const Descriptor listener_;
  const std::string token_;
  const Descriptor doorbell_;

  mutable std::mutex mutex_;
  std::condition_variable became_ready_;
  std::list<Line> lines_;
  std::vector<Line*> ranks_;
  std::vector<std::deque<double>> steps_started_;  // For each replica, of those in flight.
  std::string job_;
  Capacity capacity_;
  std::optional<Scheduler> scheduler_;  // While every rank is ready.
  Scheduler::Totals earlier_totals_;
  std::string trouble_ = "the model is loading";
  std::jthread thread_;
};

}  // namespace shardwright
