#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/patience.h"
#include "launch/lifeline.h"

namespace shardwright {

/// Where the ranks of one generation leave small values for each other, with no need of a
/// transport. Once that generation is over, whatever would wait throws GenerationEnded.
class Rendezvous {
 public:
  using Values = std::vector<std::string>;
  enum class Readers { many, one };

  Rendezvous(Lifeline& lifeline, int generation, int rank, int ranks)
      : lifeline_(&lifeline), generation_(generation), rank_(rank), ranks_(ranks) {}

  Lifeline& lifeline() const { return *lifeline_; }
  int generation() const { return generation_; }
  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  std::vector<int> everyone() const;

  bool has_ended() const { return lifeline_->generation() != generation_; }
  void check() const {
    if (has_ended()) throw GenerationEnded();
  }
  template <typename Predicate>
  void wait_until(Predicate done) const {
    poll_until([&] {
      check();
      return done();
    });
  }

  /// Publishes this rank's value under a topic that it has not used before.
  void offer(const std::string& topic, std::string_view value) const { offer(topic, value, rank_); }
  void offer(const std::string& topic, std::string_view value, int author) const;
  /// The values of the given ranks, if they have all arrived.
  std::optional<Values> poll(const std::string& topic, const std::vector<int>& ranks,
                             Readers readers = Readers::many) const;
  Values collect(const std::string& topic, const std::vector<int>& ranks,
                 Readers readers = Readers::many) const;
  /// For the main thread: offers `value`, and waits for that of every rank.
  Values exchange(const std::string& topic, std::string_view value) const;

 private:
  Lifeline* lifeline_;
  int generation_;
  int rank_;
  int ranks_;
};

}  // namespace shardwright
