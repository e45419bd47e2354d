#include <gtest/gtest.h>

#include <cmath>

#include "base/arena.h"
#include "base/random.h"
#include "base/range.h"
#include "base/units.h"

namespace shardwright {
namespace {

TEST(Arena, MergesFreeNeighboursAndReusesTheLowestBlock) {
  Arena arena;
  void* first = arena.allocate(1000);
  void* second = arena.allocate(3000);
  void* third = arena.allocate(500);
  void* fence = arena.allocate(64);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(second) % 64, 0U);
  for (void* block : {first, third, second}) EXPECT_TRUE(arena.release(block));
  EXPECT_EQ(arena.allocate(4500), first);
  EXPECT_GT(arena.allocate(4500), fence);
}

TEST(Arena, KnowsItsOwnBlocksAndGrowsPastARegion) {
  Arena arena;
  int outsider = 0;
  EXPECT_FALSE(arena.release(&outsider));
  const size_t bytes = (size_t{1} << 30) + 100;
  auto* large = static_cast<char*>(arena.allocate(bytes));
  large[bytes - 1] = 1;
  EXPECT_TRUE(arena.release(large));
  EXPECT_THROW(arena.allocate(size_t{1} << 60), std::runtime_error);
}

TEST(RandomStream, IsStandardNormalAndIndependentBetweenNames) {
  const RandomStream first(1, "layers.0.weight");
  const RandomStream second(1, "layers.1.weight");
  constexpr int kCount = 200000;
  double sum = 0;
  double squares = 0;
  double products = 0;
  for (int index = 0; index < kCount; ++index) {
    sum += first.normal(index);
    squares += std::pow(first.normal(index), 2);
    products += first.normal(index) * second.normal(index);
  }
  EXPECT_NEAR(sum / kCount, 0, 0.01);
  EXPECT_NEAR(squares / kCount, 1, 0.01);
  EXPECT_NEAR(products / kCount, 0, 0.01);
  EXPECT_NE(first.bits(0), RandomStream(2, "layers.0.weight").bits(0));
}

TEST(EvenPart, GivesTheRemainderToTheFirstParts) {
  EXPECT_EQ(even_part(9, 2, 0), (Range{0, 5}));
  EXPECT_EQ(even_part(9, 2, 1), (Range{5, 9}));
  EXPECT_TRUE(even_part(2, 3, 2).empty());
}

TEST(Units, ReadAtAGlance) {
  EXPECT_EQ(format_bytes(999'600), "1.00 MB");
  EXPECT_EQ(format_count(134'515'008), "135M");
  EXPECT_EQ(format_duration(185), "3m05s");
  EXPECT_EQ(format_duration(7620), "2h07m");
}

}  // namespace
}  // namespace shardwright
