// Multiplies two block-cyclic matrices on a 2 x 2 grid of processes, on one machine or several.

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <shardwright/sharding.h>

using namespace shardwright;
using namespace shardwright::sharding;

static std::string multiply(const RankSeat& seat) {
  at::set_num_threads(seat.threads);
  Generation generation(seat, {});
  const Team team(generation, {.rows = 2, .columns = 2});

  const at::Tensor a = at::arange(211 * 193, at::kFloat).remainder(7).view({211, 193});
  const at::Tensor b = at::arange(193 * 199, at::kFloat).remainder(5).view({193, 199});
  const auto [product, plan] =
      matmul(team, place(team, a, block_cyclic(16, 16)), place(team, b, block_cyclic(16, 16)));

  const at::Tensor sent = at::empty({1}, at::kLong).fill_(team.bytes_sent());
  generation.everyone().all_reduce(sent)->wait();
  const bool right = reshard(team, product, kReplicated).local.equal(a.mm(b));
  generation.leave();
  return fmt::format("{}: {} bytes predicted, {} sent; the product is {}\n", name_of(plan.method),
                     plan.bytes, sent.item<int64_t>(), right ? "right" : "wrong");
}

int main() try {
  const Launch launch{.ranks = 4, .site = site_from_manager().value_or(Site{})};
  const std::vector<std::string> reports = run_ranks(launch, multiply);
  if (launch.site.speaks()) fmt::print("{}", reports.front());
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
