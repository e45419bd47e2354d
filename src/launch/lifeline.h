#pragma once

#include <atomic>
#include <ctime>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "launch/messages.h"
#include "launch/signals.h"

namespace shardwright {

/// A rank was lost, and a spare is taking its place. Whatever was being awaited will never come.
struct GenerationEnded : std::runtime_error {
  GenerationEnded() : std::runtime_error("a rank was lost") {}
};

/// A transport's error. Most likely a peer is gone, and the generation is about to end.
struct LinkFailure : Failure {
  using Failure::Failure;
};

/// This rank cannot go on, but another process could: a spare may take its place.
struct DeviceFailure : Failure {
  using Failure::Failure;
};

/// A rank's line to its launcher. A thread of its own sends heartbeats and takes in news, so a busy
/// rank is never taken for a frozen one. It lasts as long as the process. Thread-safe.
class Lifeline {
 public:
  /// Call it on the main thread.
  Lifeline(Descriptor socket, Roster roster, int rank);

  Roster roster() const;
  int generation() const { return generation_; }
  /// Has `react` called, on another thread, when `generation` ends. It must not block.
  void on_end(int generation, std::function<void()> react);
  /// The signal that asked the job to stop, or 0.
  int stop_signal() const { return stop_signal_; }

  // What the main thread is doing, for the report of a loss. Operations nest.
  void enter(std::string operation, bool waiting);
  void leave();
  void leave_all();
  /// Shows that another thread is getting on, while the main one may only wait for it.
  void note_progress() { ++progress_; }

  void send(control::Message message);
  /// Asks the first time, and then looks whether the answer has come.
  std::optional<std::vector<std::string>> poll(const control::Question& question);
  /// Has the launcher end the job, or replace this rank.
  void give_up(control::Error error, std::string loss);

 private:
  struct Operation {
    std::string name;
    bool waiting = false;
  };

  void serve();
  void take(control::Message message);
  void beat();

  mutable std::mutex mutex_;
  Channel channel_;
  SignalQueue signals_;
  Roster roster_;
  control::Status status_;
  std::vector<Operation> operations_;
  std::map<std::string, std::optional<std::vector<std::string>>> answers_;
  std::vector<std::function<void()>> reactions_;
  clockid_t main_thread_clock_{};
  timespec main_thread_time_{};
  std::atomic<int> generation_;
  std::atomic<int> stop_signal_ = 0;
  std::atomic<uint64_t> progress_ = 0;
};

/// Names an operation for as long as it exists.
class Doing {
 public:
  enum Kind { working, waiting };

  Doing(Lifeline& lifeline, std::string operation, Kind kind = working) : lifeline_(lifeline) {
    lifeline.enter(std::move(operation), kind == waiting);
  }
  Doing(const Doing&) = delete;
  Doing& operator=(const Doing&) = delete;
  ~Doing() { lifeline_.leave(); }

 private:
  Lifeline& lifeline_;
};

}  // namespace shardwright
