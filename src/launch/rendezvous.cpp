#include "launch/rendezvous.h"

#include <numeric>

namespace shardwright {

std::vector<int> Rendezvous::everyone() const {
  std::vector<int> ranks(ranks_);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

void Rendezvous::offer(const std::string& topic, std::string_view value, int author) const {
  lifeline_->send(control::Offer{generation_, author, topic, std::string(value)});
}

std::optional<Rendezvous::Values> Rendezvous::poll(const std::string& topic,
                                                   const std::vector<int>& ranks,
                                                   Readers readers) const {
  return lifeline_->poll({generation_, rank_, topic, ranks, readers == Readers::one});
}

Rendezvous::Values Rendezvous::collect(const std::string& topic, const std::vector<int>& ranks,
                                       Readers readers) const {
  std::optional<Values> values;
  poll_until([&] { return (values = poll(topic, ranks, readers)).has_value(); });
  return std::move(*values);
}

Rendezvous::Values Rendezvous::exchange(const std::string& topic, std::string_view value) const {
  const Doing doing(*lifeline_, "the exchange of " + topic, Doing::waiting);
  offer(topic, value);
  return collect(topic, everyone());
}

}  // namespace shardwright
