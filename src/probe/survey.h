#pragma once

#include <string>
#include <tuple>
#include <vector>

namespace shardwright {

struct RankSurvey {
  std::string host;
  std::string system;  ///< Equal for ranks that share memory.
  std::string rack;
  std::string device;
  int threads = 1;
  std::string interface;
  std::string rdma;  ///< The active ports.

  auto fields() { return std::tie(host, system, rack, device, threads, interface, rdma); }
};

struct Link {
  int from = 0;
  int to = 0;
  std::string transport;
  double latency = 0;    ///< Seconds, one way, for a message of a few bytes.
  double bandwidth = 0;  ///< Bytes a second, one way, for a large one.

  auto fields() { return std::tie(from, to, transport, latency, bandwidth); }
};

/// A job's devices and links, as measured.
struct Survey {
  std::vector<RankSurvey> ranks;
  std::vector<Link> links;

  auto fields() { return std::tie(ranks, links); }
};

}  // namespace shardwright
