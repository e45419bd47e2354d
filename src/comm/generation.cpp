#include "comm/generation.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "comm/staged.h"

namespace shardwright {

Generation::Generation(const RankSeat& seat, Connection connection)
    : seat_(seat), connection_(std::move(connection)) {
  if (rendezvous().ranks() == 1) return;
  const Doing doing(rendezvous().lifeline(), "connecting", Doing::waiting);
  transport_ = connection_.make_transport(seat);
}

Communicator& Generation::group(const std::string& purpose, const std::vector<int>& members,
                                Activity waiting) {
  std::unique_ptr<Communicator>& group = groups_[{purpose, members}];
  if (group) return *group;
  const Doing doing(rendezvous().lifeline(), "connecting " + purpose, Doing::waiting);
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

Communicator& Generation::everyone() { return group("everyone", rendezvous().everyone()); }

void Generation::require_distinct(const std::string& thing, std::string_view identity) {
  const std::vector<std::string> identities = rendezvous().exchange(thing, identity);
  for (int other = 0; other < rank(); ++other) {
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
      total.sent += traffic.sent;
    }
  }
  return totals;
}

void Generation::leave() {
  if (!transport_) return;
  const Doing doing(rendezvous().lifeline(), "leaving", Doing::waiting);
  rendezvous().offer("finished", "");
  const std::vector<int> all = rendezvous().everyone();
  poll_until([&] {
    transport_->progress();
    return rendezvous().poll("finished", all).has_value();
  });
  transport_->close();
}

}  // namespace shardwright
