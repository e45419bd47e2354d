#pragma once

#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/facts.h"
#include "launch/net/channel.h"
#include "launch/roster.h"

// All that ranks, launchers and the coordinator say to each other:
//
//   rank ◀──▶ its launcher ◀──▶ the coordinator, inside one of the launchers
//
// What must survive a change of coordinator is state, which every Pulse repeats.
namespace shardwright {

/// A rank or a machine was lost, and the job could not go on. Starting it again may work.
struct Loss : Failure {
  using Failure::Failure;
};

}  // namespace shardwright

namespace shardwright::control {

/// A launcher's first message to a coordinator.
struct Hello {
  Machine machine;
  Facts facts;

  auto fields() { return std::tie(machine, facts); }
};

/// What ends a job early. It is none while `text` is empty.
struct Error {
  std::string text;
  enum class Kind { failure, bad_input, loss } kind = Kind::failure;

  static Error from(const std::exception& thrown);
  /// Throws it again, if it is one.
  void raise() const;

  auto fields() { return std::tie(text, kind); }
};

/// A rank's heartbeat.
struct Status {
  int rank = 0;
  int since = 0;
  int pid = 0;
  std::string operation = "start-up";
  bool waiting = false;  ///< For another rank, or for its GPU.
  uint64_t progress = 0;
  int stop_signal = 0;
  std::string loss;  ///< How it was lost, if it was.
  Error error;

  auto fields() {
    return std::tie(rank, since, pid, operation, waiting, progress, stop_signal, loss, error);
  }
};

/// A launcher's heartbeat.
struct Pulse {
  std::vector<Status> ranks;
  int stop_signal = 0;

  auto fields() { return std::tie(ranks, stop_signal); }
};

/// The coordinator's heartbeat.
struct Notice {
  std::string awaited;  ///< While machines gather, who is missing.
  int stop_signal = 0;
  bool finishing = false;  ///< It is moving files, and may be silent for long.

  auto fields() { return std::tie(awaited, stop_signal, finishing); }
};

/// The roster as it is from now on.
struct Seating {
  Roster roster;
  std::vector<std::string> news;

  auto fields() { return std::tie(roster, news); }
};

struct Offer {
  int generation = 0;
  int rank = 0;
  std::string topic;
  std::string value;

  auto fields() { return std::tie(generation, rank, topic, value); }
};

/// Answered once each of `from` has made an Offer.
struct Question {
  int generation = 0;
  int rank = 0;
  std::string topic;
  std::vector<int> from;
  bool sole_reader = false;  ///< If so, the offers are forgotten then.

  auto fields() { return std::tie(generation, rank, topic, from, sole_reader); }
};

struct Answer {
  int generation = 0;
  int rank = 0;
  std::string topic;
  std::vector<std::string> values;

  auto fields() { return std::tie(generation, rank, topic, values); }
};

struct Result {
  int generation = 0;
  int rank = 0;
  std::string value;

  auto fields() { return std::tie(generation, rank, value); }
};

struct End {
  std::vector<std::string> results;
  Error error;
  std::vector<std::string> news;
  bool cut_off = false;  ///< Whether a launcher came to this alone, having lost the coordinator.

  auto fields() { return std::tie(results, error, news, cut_off); }
};

using Message =
    std::variant<Hello, Status, Pulse, Notice, Seating, Offer, Question, Answer, Result, End>;

void send(Channel& channel, Message message);
std::optional<Message> receive(Channel& channel);

/// A line for each operation, with the ranks that were last seen in it.
std::vector<std::string> describe_operations(std::vector<Status> ranks);

/// Why a line that has been silent for so many seconds is dead, if it is.
std::optional<std::string> trouble_on(const Channel& channel, double silence, double timeout);
std::string describe_loss(const Roster& roster, int machine, std::string_view trouble);

/// The operation of a rank whose transport has failed.
constexpr std::string_view kBrokenLink = "a broken link";

// Why a loss ends the job.
constexpr std::string_view kNoSpare = "there is no spare to take over";
constexpr std::string_view kLeftBehind =
    "the job took this machine for lost, and went on without it";

/// How often heartbeats are sent, in seconds.
constexpr double kBeat = 0.2;

}  // namespace shardwright::control
