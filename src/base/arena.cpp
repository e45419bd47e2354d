#include "base/arena.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace shardwright {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kRegionBytes = size_t{1} << 30;  // Address space; only touched pages cost memory.

}  // namespace

Arena::~Arena() {
  for (const Region& region : regions_) munmap(region.start, region.bytes);
}

void Arena::add_region(size_t least_bytes) {
  const size_t bytes = std::max(least_bytes, kRegionBytes);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    size_t in_use = 0;
    for (const auto& [address, loan] : loans_) in_use += loan.bytes;
    throw OutOfMemory("asked for {} with {} in use", format_bytes(least_bytes),
                      format_bytes(in_use));
  }
  madvise(start, bytes, MADV_HUGEPAGE);  // Only a hint; it saves faults and address translations.
  auto* first = static_cast<std::byte*>(start);
  regions_.push_back({first, bytes, {{first, bytes}}});
}

void* Arena::allocate(size_t bytes) {
  bytes = (std::max<size_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
  for (size_t index = 0;; ++index) {
    if (index == regions_.size()) add_region(bytes);
    auto& free = regions_[index].free;
    const auto block =
        std::ranges::find_if(free, [&](const auto& entry) { return entry.second >= bytes; });
    if (block == free.end()) continue;
    const auto [start, size] = *block;
    free.erase(block);
    if (size > bytes) free.emplace(start + bytes, size - bytes);
    loans_[start] = {index, bytes};
    return start;
  }
}

bool Arena::release(void* address) {
  const auto loan = loans_.extract(address);
  if (!loan) return false;
  auto& free = regions_[loan.mapped().region].free;
  const auto merge_with_next = [&](auto block) {
    const auto next = std::next(block);
    if (next == free.end() || block->first + block->second != next->first) return;
    block->second += next->second;
    free.erase(next);
  };
  const auto block = free.emplace(static_cast<std::byte*>(address), loan.mapped().bytes).first;
  merge_with_next(block);
  if (block != free.begin()) merge_with_next(std::prev(block));
  return true;
}

}  // namespace shardwright
