// The contract that every transport keeps. A new transport is one more line at the end.

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <ctime>
#include <numeric>
#include <thread>

#include "comm/generation.h"
#include "support/ranks.h"

namespace shardwright {
namespace {

using at::Tensor;
using Direction = Message::Direction;

constexpr int kRanks = 3;
constexpr int64_t kLarge = 3'000'001;  // Past any buffer, and divisible by nothing.

struct Setting {
  const char* name;
  const char* ucx_transports;
  bool strict;
};

// Small whole numbers, which add exactly, and differ between ranks and places.
Tensor pattern(int64_t rank, int64_t count) {
  return at::arange(count).remainder(97).add(rank * 100).to(at::kFloat);
}

class TransportSuite : public testing::TestWithParam<Setting> {
 protected:
  static void run(const std::function<void(Generation&, Communicator&)>& body) {
    on_ranks(kRanks, [&](const RankSeat& seat) {
      setenv("UCX_TLS", GetParam().ucx_transports, 1);
      Generation generation(seat, GetParam().strict);
      body(generation, generation.everyone());
      generation.leave();
      return std::string();
    });
  }
};

TEST_P(TransportSuite, ReducesAndBroadcasts) {
  run([](Generation&, Communicator& group) {
    for (const int64_t count : {int64_t{0}, int64_t{1}, int64_t{1001}, kLarge}) {
      const Tensor sum = pattern(group.index(), count);
      const Tensor copy = sum.clone();
      const Handle first = group.all_reduce(sum);
      group.broadcast(copy, 2)->wait();
      first->wait();
      EXPECT_TRUE(sum.equal(pattern(1, count).mul(3)));
      EXPECT_TRUE(copy.equal(pattern(2, count)));
    }
    EXPECT_EQ(group.traffic().at("all_reduce").calls, 4);
    EXPECT_EQ(group.traffic().at("all_reduce").bytes, 4 * (1002 + kLarge));
  });
}

TEST_P(TransportSuite, GathersAndScattersUnequalParts) {
  run([](Generation&, Communicator& group) {
    for (const Counts& counts : {Counts{5, 0, 2}, Counts{kLarge, 7, 100'003}}) {
      const int64_t total = std::reduce(counts.begin(), counts.end());
      const auto my_part = [&](const Tensor& whole) {
        return whole.split_with_sizes(counts)[group.index()];
      };
      const Tensor gathered = at::empty({total});
      group.all_gather(gathered, my_part(pattern(0, total)), counts)->wait();
      EXPECT_TRUE(gathered.equal(pattern(0, total)));

      const Tensor part = at::empty({counts[group.index()]});
      group.reduce_scatter(part, pattern(group.index(), total), counts)->wait();
      EXPECT_TRUE(part.equal(my_part(pattern(1, total).mul(3))));
    }
  });
}

TEST_P(TransportSuite, ExchangesAllToAll) {
  run([](Generation&, Communicator& group) {
    const auto part = [](int from, int to) {
      return pattern(from * 3 + to, from * (to + 1) * 9001);
    };
    std::vector<Tensor> sent;
    std::vector<Tensor> expected;
    Counts sent_counts;
    Counts expected_counts;
    for (int peer = 0; peer < kRanks; ++peer) {
      sent_counts.push_back(sent.emplace_back(part(group.index(), peer)).numel());
      expected_counts.push_back(expected.emplace_back(part(peer, group.index())).numel());
    }
    const Tensor received = at::empty(at::cat(expected).sizes());
    group.all_to_all(received, at::cat(sent), expected_counts, sent_counts)->wait();
    EXPECT_TRUE(received.equal(at::cat(expected)));
  });
}

TEST_P(TransportSuite, PassesMessagesRoundARingInTheirOrder) {
  run([](Generation&, Communicator& group) {
    const int next = (group.index() + 1) % kRanks;
    const int previous = (group.index() + kRanks - 1) % kRanks;
    const Tensor large = at::empty({kLarge});
    const Tensor small = at::empty({3});
    group
        .post({{Direction::send, next, pattern(group.index(), kLarge)},
               {Direction::send, next, pattern(group.index() + 5, 3)},
               {Direction::receive, previous, large},
               {Direction::receive, previous, small}})
        ->wait();
    EXPECT_TRUE(large.equal(pattern(previous, kLarge)));
    EXPECT_TRUE(small.equal(pattern(previous + 5, 3)));
  });
}

TEST_P(TransportSuite, KeepsOverlappingGroupsApart) {
  run([](Generation& generation, Communicator&) {
    for (const std::vector<int>& pair : {std::vector{0, 1}, {0, 2}, {1, 2}}) {
      if (generation.rank() != pair[0] && generation.rank() != pair[1]) continue;
      const Tensor sum = at::full({4}, generation.rank(), at::kFloat);
      generation.group("pair", pair).all_reduce(sum)->wait();
      EXPECT_EQ(sum[3].item<float>(), pair[0] + pair[1]);
    }
  });
}

TEST_P(TransportSuite, SleepsWhileItWaitsForASlowPeer) {
  run([](Generation&, Communicator& group) {
    group.all_reduce(pattern(0, 4))->wait();
    const std::clock_t start = std::clock();
    if (group.index() == 0) std::this_thread::sleep_for(std::chrono::seconds(1));
    group.all_reduce(pattern(0, 4))->wait();
    EXPECT_LT(std::clock() - start,
              CLOCKS_PER_SEC / 2);  // Processor time, which load cannot raise.
  });
}

TEST(StrictTransport, PoisonsAResultUntilItIsAwaited) {
  on_ranks(2, [](const RankSeat& seat) {
    Generation generation(seat, true);
    const Tensor sum = pattern(0, 8);
    const Handle handle = generation.everyone().all_reduce(sum);
    EXPECT_TRUE(sum.isnan().all().item<bool>());
    handle->wait();
    EXPECT_TRUE(sum.equal(pattern(0, 8).mul(2)));
    generation.leave();
    return std::string();
  });
}

INSTANTIATE_TEST_SUITE_P(Ucx, TransportSuite,
                         testing::Values(Setting{"SharedMemory", "self,sm", false},
                                         Setting{"Tcp", "self,tcp", false},
                                         Setting{"Strict", "self,sm", true}),
                         [](const auto& instance) { return instance.param.name; });

}  // namespace
}  // namespace shardwright
