#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/random.h"
#include "data/describe_sample.h"
#include "data/packing.h"
#include "data/parallel_for.h"
#include "data/sample_order.h"

namespace shardwright {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;

std::vector<int64_t> epoch_of(const SampleOrder& order, int64_t epoch) {
  std::vector<int64_t> indices(order.samples);
  for (int64_t step = 0; step < order.samples; ++step) {
    indices[step] = order.at(epoch * order.samples + step);
  }
  return indices;
}

TEST(SampleOrder, EveryEpochMeetsEverySampleOnce) {
  for (const int64_t samples : {1, 2, 3, 4, 5, 16, 17, 63, 64, 65, 1009}) {
    std::vector<int64_t> all(samples);
    std::iota(all.begin(), all.end(), 0);
    for (const int64_t epoch : {0, 1, 1'000'000'000}) {
      std::vector<int64_t> met = epoch_of({samples, 7}, epoch);
      std::ranges::sort(met);
      EXPECT_EQ(met, all);
      EXPECT_EQ(epoch_of({samples, 7, /*shuffle=*/false}, epoch), all);
    }
  }
}

TEST(SampleOrder, ChangesWithTheSeedAndTheEpoch) {
  EXPECT_NE(epoch_of({100, 1}, 0), epoch_of({100, 2}, 0));
  EXPECT_NE(epoch_of({100, 1}, 0), epoch_of({100, 1}, 1));
}

TEST(SampleOrder, EverySampleIsEquallyLikelyToComeFirst) {
  std::vector<int> firsts(10);
  for (uint64_t seed = 0; seed < 10'000; ++seed) ++firsts[SampleOrder{10, seed}.at(0)];
  for (const int count : firsts) EXPECT_NEAR(count, 1000, 120);  // Four standard deviations.
}

TEST(Packing, AStreamIsCutAcrossRunsAndKeepsItsEnd) {
  const Packing packing = cut_stream(std::vector<Range>{{0, 3}, {10, 15}, {20, 21}}, 4);
  ASSERT_EQ(packing.size(), 3);
  EXPECT_THAT(packing.sample(0), ElementsAre(Range{0, 3}, Range{10, 11}));
  EXPECT_THAT(packing.sample(1), ElementsAre(Range{11, 15}));
  EXPECT_THAT(packing.sample(2), ElementsAre(Range{20, 21}));
}

TEST(Packing, FirstFitEqualsAPlainSearch) {
  constexpr int64_t kCapacity = 100;
  const RandomStream lengths(0, "lengths");
  std::vector<Range> runs;
  std::vector<std::vector<Range>> expected(1000);
  std::vector<int64_t> used(1000);
  for (int64_t index = 0; index < 1000; ++index) {
    const auto size = static_cast<int64_t>(1 + lengths.bits(index) % kCapacity);
    runs.push_back(Range{0, size}.shifted(index * kCapacity));
    size_t sample = 0;
    while (used[sample] + size > kCapacity) ++sample;
    used[sample] += size;
    expected[sample].push_back(runs.back());
  }
  const Packing packing = pack_first_fit(runs, kCapacity);
  ASSERT_EQ(packing.size(), 1000 - std::ranges::count(used, 0));
  for (int64_t sample = 0; sample < packing.size(); ++sample) {
    EXPECT_THAT(packing.sample(sample), ElementsAreArray(expected[sample]));
  }
}

TEST(ParallelFor, ThrowsTheErrorOfTheLowestIndex) {
  const auto fail_from_500 = [](int64_t index) {
    if (index >= 500) throw InputError("index {}", index);
  };
  EXPECT_THAT([&] { parallel_for(1000, fail_from_500); },
              testing::ThrowsMessage<InputError>(HasSubstr("index 500")));
}

TEST(DescribeSample, ShowsIdsWithoutATokenizer) {
  const Sample sample{{1, 2, 3, 7, 8}, {kNoTarget, 3, 4, 8, kNoTarget}, {3, 2}};
  EXPECT_EQ(describe_sample(sample, std::nullopt, /*colour=*/false),
            "document 1 of 2: 3 positions, 2 trained\n"
            "  context |1 2\n"
            "  trained |3 4\n"
            "document 2 of 2: 2 positions, 1 trained\n"
            "  context |7\n"
            "  trained |8\n");
  EXPECT_THAT(describe_sample(sample, std::nullopt, true),
              HasSubstr("\x1b[32mtrained |3 4\x1b[0m"));
}

}  // namespace
}  // namespace shardwright
