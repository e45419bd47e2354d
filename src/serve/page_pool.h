#pragma once

#include <array>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/pages.h"
#include "text/token.h"

namespace shardwright {

/// Names the tokens from a sequence's start to the end of one of its pages. 0 is no tokens.
using PrefixId = int64_t;

/// Who holds each page of one replica's cache, and which prefix it has the keys and values of.
/// Prefixes are compared token by token, so no two can be mistaken for each other.
class PagePool {
 public:
  /// A page that no one holds stays idle, in case its prefix comes again. Past `most_idle` of them
  /// the oldest is reused before an untouched one, whose memory the system has yet to provide.
  PagePool(int64_t pages, int64_t most_idle) : most_idle_(most_idle), size_(pages) {}

  int64_t size() const { return size_; }
  int64_t held() const { return std::ssize(pages_) - std::ssize(free_) - std::ssize(idle_); }

  struct Match {
    std::vector<int32_t> pages;
    PrefixId prefix = 0;
    int64_t idle = 0;  ///< How many of them no one holds.
  };
  /// The longest run of whole pages with which `tokens` start.
  Match find(std::span<const TokenId> tokens) const;

  /// One must be left.
  int32_t take();
  void share(int32_t page);
  void release(int32_t page);
  /// Says that a held page has `tokens`, after those of `before`. Returns the longer prefix.
  PrefixId publish(int32_t page, PrefixId before, std::span<const TokenId> tokens);

 private:
  using Key = std::pair<PrefixId, std::array<TokenId, kPageTokens>>;
  struct Entry {
    PrefixId prefix = 0;
    int32_t page = 0;
  };
  struct Page {
    int holders = 0;
    std::optional<std::map<Key, Entry>::iterator> entry;
    std::list<int32_t>::iterator place_in_idle;
  };

  static Key key_of(PrefixId before, std::span<const TokenId> tokens);

  int64_t most_idle_;
  int64_t size_;
  std::vector<Page> pages_;  // Those that have ever been used.
  std::vector<int32_t> free_;
  std::list<int32_t> idle_;  // The oldest first.
  std::map<Key, Entry> published_;
  PrefixId last_prefix_ = 0;
};

}  // namespace shardwright
