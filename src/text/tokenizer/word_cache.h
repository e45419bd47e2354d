#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>
#include <vector>

#include "text/tokenizer/merges.h"

namespace shardwright::tokenizer {

/// The pieces of short words seen lately. Each thread has one table of 4 MiB, which all caches
/// share, so there are no locks. A word has one slot, and evicts whatever is there.
class WordCache {
 public:
  /// Sets `pieces` from the cache, or else by calling `compute()`.
  template <typename Compute>
  void get(std::string_view word, std::vector<Piece>& pieces, const Compute& compute) const {
    if (word.size() > kMaxBytes) return compute();
    thread_local std::vector<Slot> slots(kSlots);
    Slot& slot = slots[std::hash<std::string_view>()(word) % kSlots];
    if (slot.owner == owner_ && word == std::string_view(slot.word.data(), slot.word_size)) {
      pieces.clear();
      for (int i = 0; i < slot.piece_count; ++i) pieces.push_back({slot.ids[i], slot.sizes[i]});
      return;
    }
    compute();
    if (pieces.size() > kMaxPieces) return;
    slot.owner = owner_;
    slot.word_size = word.size();
    std::ranges::copy(word, slot.word.begin());
    slot.piece_count = pieces.size();
    std::ranges::transform(pieces, slot.ids.begin(), &Piece::id);
    std::ranges::transform(pieces, slot.sizes.begin(), &Piece::size);
  }

 private:
  static constexpr size_t kSlots = 1 << 16;
  static constexpr size_t kMaxBytes = 23;
  static constexpr size_t kMaxPieces = 7;

  struct alignas(64) Slot {
    uint32_t owner;
    std::array<TokenId, kMaxPieces> ids;
    std::array<uint8_t, kMaxPieces> sizes;
    uint8_t piece_count;
    uint8_t word_size;
    std::array<char, kMaxBytes> word;
  };
  static_assert(sizeof(Slot) == 64, "a hit should read one line of the processor's cache");

  static uint32_t new_owner() {
    static std::atomic<uint32_t> owners = 0;
    return ++owners;
  }

  uint32_t owner_ = new_owner();
};

}  // namespace shardwright::tokenizer
