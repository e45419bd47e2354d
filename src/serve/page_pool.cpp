#include "serve/page_pool.h"

#include <algorithm>

namespace shardwright {

PagePool::Key PagePool::key_of(PrefixId before, std::span<const TokenId> tokens) {
  Key key{before, {}};
  std::ranges::copy(tokens.first(kPageTokens), key.second.begin());
  return key;
}

PagePool::Match PagePool::find(std::span<const TokenId> tokens) const {
  Match match;
  for (; std::ssize(tokens) >= kPageTokens; tokens = tokens.subspan(kPageTokens)) {
    const auto found = published_.find(key_of(match.prefix, tokens));
    if (found == published_.end()) break;
    match.prefix = found->second.prefix;
    match.pages.push_back(found->second.page);
    match.idle += pages_[found->second.page].holders == 0 ? 1 : 0;
  }
  return match;
}

int32_t PagePool::take() {
  auto page = static_cast<int32_t>(pages_.size());
  if (!free_.empty()) {
    page = free_.back();
    free_.pop_back();
  } else if (page < size_ && std::ssize(idle_) <= most_idle_) {
    pages_.emplace_back();
  } else {
    page = idle_.front();
    idle_.pop_front();
    published_.erase(*pages_[page].entry);
  }
  pages_[page] = {.holders = 1};
  return page;
}

void PagePool::share(int32_t page) {
  if (pages_[page].holders++ == 0) idle_.erase(pages_[page].place_in_idle);
}

void PagePool::release(int32_t page) {
  if (--pages_[page].holders > 0) return;
  if (pages_[page].entry) {
    pages_[page].place_in_idle = idle_.insert(idle_.end(), page);
  } else {
    free_.push_back(page);
  }
}

PrefixId PagePool::publish(int32_t page, PrefixId before, std::span<const TokenId> tokens) {
  const auto [entry, is_new] =
      published_.try_emplace(key_of(before, tokens), Entry{++last_prefix_, page});
  if (is_new) pages_[page].entry = entry;
  return entry->second.prefix;
}

}  // namespace shardwright
