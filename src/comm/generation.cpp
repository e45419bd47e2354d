#include "comm/generation.h"

#include <fmt/ranges.h>

#include "comm/patience.h"
#include "comm/strict.h"

namespace shardwright {

Generation::Generation(const RankSeat& seat, bool strict) : rank_(seat.rank), strict_(strict) {
  if (seat.ranks == 1) return;
  rendezvous_ = std::make_unique<Rendezvous>(seat);
  transport_ = make_ucx_transport(*rendezvous_);
}

Communicator& Generation::group(const std::string& purpose, const std::vector<int>& members) {
  std::unique_ptr<Communicator>& group = groups_[{purpose, members}];
  if (group) return *group;
  group = members.size() == 1
              ? make_solo_communicator()
              : transport_->make_group(fmt::format("{}{}", purpose, members), members);
  if (strict_) group = make_strict(std::move(group));
  return *group;
}

Communicator& Generation::everyone() {
  return group("everyone", rendezvous_ ? rendezvous_->everyone() : std::vector{0});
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
  // Rank 0 hosts the rendezvous, so it goes last.
  rendezvous_->offer("gone", "y");
  if (rank_ == 0) wait_for_all("gone");
}

}  // namespace shardwright
