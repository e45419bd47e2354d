#pragma once

#include <list>
#include <map>
#include <string>
#include <vector>

#include "launch/messages.h"

namespace shardwright {

/// The coordinator's side of the Rendezvous: one generation's offers, and the open questions.
class Board {
 public:
  void add(control::Offer offer) {
    offers_[{std::move(offer.topic), offer.rank}] = std::move(offer.value);
  }
  void add(control::Question question) { open_.push_back({std::move(question)}); }

  /// The answers that have become complete.
  std::vector<control::Answer> take_answers() {
    std::vector<control::Answer> answers;
    open_.remove_if([&](Open& open) {
      const auto& [generation, rank, topic, from, sole_reader] = open.question;
      while (open.seen < from.size() && offers_.contains({topic, from[open.seen]})) ++open.seen;
      if (open.seen < from.size()) return false;
      answers.push_back({generation, rank, topic});
      for (const int author : from) {
        answers.back().values.push_back(offers_[{topic, author}]);
        if (sole_reader) offers_.erase({topic, author});
      }
      return true;
    });
    return answers;
  }

 private:
  struct Open {
    control::Question question;
    size_t seen = 0;
  };

  std::map<std::pair<std::string, int>, std::string> offers_;
  std::list<Open> open_;
};

}  // namespace shardwright
