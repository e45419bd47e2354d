#pragma once

#include <c10/util/intrusive_ptr.h>

#include <optional>
#include <string>
#include <vector>

#include "launch/local_ranks.h"

namespace c10d {
class Store;
}

namespace shardwright {

/// The key-value store through which ranks find each other. Rank 0 hosts it.
class Rendezvous {
 public:
  explicit Rendezvous(const RankSeat& seat);
  ~Rendezvous();

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }

  /// Publishes this rank's value under a topic that it has not used before.
  void offer(const std::string& topic, std::string_view value);
  /// The values of the given ranks, if they have all offered one.
  std::optional<std::vector<std::string>> collect(const std::string& topic,
                                                  const std::vector<int>& ranks);
  /// Offers `value`, and waits for that of every rank.
  std::vector<std::string> exchange(const std::string& topic, std::string_view value);
  std::vector<int> everyone() const;
  const c10::intrusive_ptr<c10d::Store>& store() const { return store_; }

 private:
  int rank_;
  int ranks_;
  c10::intrusive_ptr<c10d::Store> store_;
};

}  // namespace shardwright
