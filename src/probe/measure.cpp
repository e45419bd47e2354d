#include "probe/measure.h"

#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/wire.h"
#include "launch/this_machine.h"
#include "runtime/device.h"

namespace shardwright {
namespace {

constexpr int64_t kLargeElements = 4 << 20;

std::vector<std::pair<int, int>> pairs_to_measure(const Mesh& mesh) {
  std::vector<std::pair<int, int>> pairs;
  for (int from = 0; from < mesh.ranks(); ++from) {
    for (int to = from + 1; to < mesh.ranks(); ++to) {
      const int apart = to - from;
      if (mesh.ranks() <= 8 || apart == 1 || apart == mesh.tensor ||
          apart == mesh.replica_ranks() || apart == mesh.stage_ranks()) {
        pairs.emplace_back(from, to);
      }
    }
  }
  return pairs;
}

// Half of the median round trip, leaving out the first, which connects.
double one_way_seconds(Communicator& group, int peer, const at::Tensor& tensor, int trips) {
  using enum Message::Direction;
  const bool starts = group.index() < peer;
  std::vector<double> seconds;
  for (int trip = 0; trip <= trips; ++trip) {
    const double start = steady_seconds();
    group.post({{starts ? send : receive, peer, tensor}})->wait();
    group.post({{starts ? receive : send, peer, tensor}})->wait();
    if (!tensor.is_cpu()) tensor[0].item();
    if (trip > 0) seconds.push_back((steady_seconds() - start) / 2);
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

RankSurvey describe_rank(const Job& job, const RankSeat& seat) {
  const Machine& machine = seat.roster.machine_of(seat.rank);
  const bool has_gpu = job.gpus.count > 0;
  return {machine.host,
          machine.system,
          machine.rack,
          has_gpu ? fmt::format("{} {}", job.gpus.name, seat.device() % job.gpus.count) : "CPU",
          seat.threads,
          seat.network().interface,
          fmt::to_string(fmt::join(rdma_ports(), " "))};
}

Survey measure_own_links(const Job& job, const RankSeat& seat) {
  const RankDevice device(job, seat);
  Generation generation(seat, device.connection(seat));
  device.check_is_own(generation);
  Communicator& group = generation.everyone();
  const at::Tensor small = at::zeros({1}, device.options());
  const at::Tensor large = at::zeros({kLargeElements}, device.options());
  Survey survey{{describe_rank(job, seat)}};
  for (const auto& [from, to] : pairs_to_measure(job.layout.mesh)) {
    const Doing doing(seat.rendezvous.lifeline(), fmt::format("timing {} to {}", from, to),
                      Doing::waiting);
    group.all_reduce(small)->wait();  // So that no two are timed at once.
    if (seat.rank != from && seat.rank != to) continue;
    const int peer = from + to - seat.rank;
    const double latency = one_way_seconds(group, peer, small, 101);
    const double bandwidth = large.nbytes() / one_way_seconds(group, peer, large, 5);
    if (seat.rank == from) {
      survey.links.push_back({from, to, generation.describe_link(to), latency, bandwidth});
    }
  }
  generation.leave();
  return survey;
}

}  // namespace

Survey measure(const Job& job) {
  Launch launch = job.launch;
  launch.ranks = job.layout.mesh.ranks();
  Survey all;
  for (const std::string& result : run_ranks(
           launch, [&](const RankSeat& seat) { return to_bytes(measure_own_links(job, seat)); })) {
    const auto [ranks, links] = from_bytes<Survey>(result);
    all.ranks.push_back(ranks.front());
    all.links.insert(all.links.end(), links.begin(), links.end());
  }
  return all;
}

}  // namespace shardwright
