#include "serve/text_stream.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/tokenizer/utf8.h"

namespace shardwright {
namespace {

constexpr size_t kMostTokensHeld = 32;  // Waiting for a character's end, which may never come.

}  // namespace

size_t partial_match(std::string_view text, std::string_view marker) {
  size_t length = std::min(text.size(), std::max<size_t>(marker.size(), 1) - 1);
  while (!text.ends_with(marker.substr(0, length))) --length;
  return length;
}

std::string spell(const std::optional<Tokenizer>& tokenizer, TokenId token) {
  if (!tokenizer) return " " + std::to_string(token);
  std::string alone = tokenizer->decode(std::array{token});
  const std::string twice = tokenizer->decode(std::array{token, token});
  const bool is_whole = alone.find(tokenizer::kReplacementCharacter) == std::string::npos;
  return is_whole && twice.starts_with(alone) ? twice.substr(alone.size()) : alone;
}

TextStream::TextStream(std::optional<Tokenizer> tokenizer, std::optional<TokenId> previous,
                       std::vector<std::string> stops, std::vector<std::string> markers)
    : tokenizer_(std::move(tokenizer)), stops_(std::move(stops)), markers_(std::move(markers)) {
  if (!previous || (tokenizer_ && tokenizer_->is_special(*previous)) ||
      spell(tokenizer_, *previous).ends_with(tokenizer::kReplacementCharacter)) {
    return;
  }
  window_ = {*previous};
  written_ = 1;
}

std::string TextStream::add(TokenId token) {
  if (!tokenizer_) return release(spell(tokenizer_, token), false);
  if (tokenizer_->is_special(token) &&
      std::ranges::count(markers_, spell(tokenizer_, token)) == 0) {
    return "";
  }
  window_.push_back(token);
  return release(decode_new(window_.size() - written_ >= kMostTokensHeld), false);
}

std::string TextStream::finish() { return release(tokenizer_ ? decode_new(true) : "", true); }

std::string TextStream::decode_new(bool is_last) {
  const std::string text = tokenizer_->decode(window_);
  if (!is_last && text.ends_with(tokenizer::kReplacementCharacter)) return "";
  const std::string before = tokenizer_->decode(std::span(window_).first(written_));
  window_.erase(window_.begin(), window_.begin() + static_cast<int64_t>(written_));
  written_ = window_.size();
  // A bad byte can spoil the good ones before it, which have been written.
  return text.starts_with(before) ? text.substr(before.size()) : tokenizer_->decode(window_);
}

std::string TextStream::release(const std::string& text, bool is_last) {
  if (stopped_) return "";
  held_ += text;
  size_t first_stop = std::string::npos;
  size_t doubtful = 0;
  for (const std::string& stop : stops_) {
    first_stop = std::min(first_stop, held_.find(stop));
    if (!is_last) doubtful = std::max(doubtful, partial_match(held_, stop));
  }
  stopped_ = first_stop != std::string::npos;
  std::string sure = held_.substr(0, stopped_ ? first_stop : held_.size() - doubtful);
  held_.erase(0, sure.size());
  return sure;
}

}  // namespace shardwright
