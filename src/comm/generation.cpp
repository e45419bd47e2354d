#include "comm/generation.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "comm/patience.h"
#include "comm/staged.h"

namespace shardwright {

Generation::Generation(const RankSeat& seat, Connection connection)
    : rank_(seat.rank), connection_(std::move(connection)) {
  if (seat.ranks == 1) return;
  rendezvous_ = std::make_unique<Rendezvous>(seat);
  transport_ = connection_.make_transport(*rendezvous_);
}

Communicator& Generation::group(const std::string& purpose, const std::vector<int>& members,
                                Activity waiting) {
  std::unique_ptr<Communicator>& group = groups_[{purpose, members}];
  if (group) return *group;
  group = members.size() == 1
              ? make_solo_communicator()
              : transport_->make_group(fmt::format("{}{}", purpose, members), members);
  if (connection_.through_host && members.size() > 1) group = through_host(std::move(group));
  if (connection_.strict) group = make_strict(std::move(group));
  if (connection_.timeline != nullptr && members.size() > 1) {
    group = make_timed(std::move(group), *connection_.timeline, purpose, waiting);
  }
  return *group;
}

Communicator& Generation::everyone() {
  return group("everyone", rendezvous_ ? rendezvous_->everyone() : std::vector{0});
}

void Generation::require_distinct(const std::string& thing, std::string_view identity) {
  if (!rendezvous_) return;
  const std::vector<std::string> identities = rendezvous_->exchange(thing, identity);
  for (int other = 0; other < rank_; ++other) {
    if (identities[other] == identity) throw Failure("it has the same {} as rank {}", thing, other);
  }
}

std::map<std::string, Traffic> Generation::traffic() const {
  std::map<std::string, Traffic> totals;
  for (const auto& [key, group] : groups_) {
    for (const auto& [operation, traffic] : group->traffic()) {
      Traffic& total = totals[fmt::format("{}.{}", key.first, operation)];
      total.calls += traffic.calls;
      total.bytes += traffic.bytes;
    }
  }
  return totals;
}

void Generation::leave() {
  if (!rendezvous_) return;
  const auto wait_for_all = [&](const std::string& topic) {
    poll_until([&] {
      transport_->progress();
      return rendezvous_->collect(topic, rendezvous_->everyone()).has_value();
    });
  };
  rendezvous_->offer("finished", "y");
  wait_for_all("finished");
  transport_->close();
  // Rank 0 hosts the rendezvous, so it goes last.
  rendezvous_->offer("gone", "y");
  if (rank_ == 0) wait_for_all("gone");
}

}  // namespace shardwright
