#include "comm/rendezvous.h"

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <numeric>

#include "comm/patience.h"

namespace shardwright {
namespace {

std::string key_of(const std::string& topic, int rank) { return fmt::format("{}/{}", topic, rank); }

}  // namespace

Rendezvous::Rendezvous(const RankSeat& seat) : rank_(seat.rank), ranks_(seat.ranks) {
  c10d::TCPStoreOptions options;
  options.port = seat.port;
  options.isServer = seat.rank == 0;
  options.waitWorkers = false;
  options.useLibUV = false;
  // Left to bind its own socket, the store would listen on every interface.
  if (options.isServer) options.masterListenFd = seat.listener;
  store_ = c10::make_intrusive<c10d::TCPStore>("127.0.0.1", options);
}

Rendezvous::~Rendezvous() = default;

void Rendezvous::offer(const std::string& topic, std::string_view value) {
  store_->set(key_of(topic, rank_), std::vector<uint8_t>(value.begin(), value.end()));
}

std::optional<std::vector<std::string>> Rendezvous::collect(const std::string& topic,
                                                            const std::vector<int>& ranks) {
  std::vector<std::string> keys;
  keys.reserve(ranks.size());
  for (const int rank : ranks) keys.push_back(key_of(topic, rank));
  if (!store_->check(keys)) return std::nullopt;
  std::vector<std::string> values;
  for (const auto& bytes : store_->multiGet(keys)) values.emplace_back(bytes.begin(), bytes.end());
  return values;
}

std::vector<std::string> Rendezvous::exchange(const std::string& topic, std::string_view value) {
  offer(topic, value);
  std::optional<std::vector<std::string>> values;
  poll_until([&] { return (values = collect(topic, everyone())).has_value(); });
  return *values;
}

std::vector<int> Rendezvous::everyone() const {
  std::vector<int> ranks(ranks_);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace shardwright
