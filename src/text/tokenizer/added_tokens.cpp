#include "text/tokenizer/added_tokens.h"

#include "text/tokenizer/regex.h"
#include "text/tokenizer/utf8.h"

namespace shardwright::tokenizer {
namespace {

bool is_space(std::string_view character) {
  static const Regex space(R"(\p{White_Space})");
  return space.find(character).has_value();
}

bool is_word_character(std::string_view character) {
  static const Regex word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return word.find(character).has_value();
}

bool stands_alone(std::string_view text, Range bytes) {
  return !is_word_character(last_character(text.substr(0, bytes.begin))) &&
         !is_word_character(first_character(text.substr(bytes.end)));
}

int64_t skip_spaces_leftward(std::string_view text, int64_t position, int64_t limit) {
  while (position > limit) {
    const std::string_view character = last_character(text.substr(0, position));
    if (!is_space(character)) break;
    position -= std::ssize(character);
  }
  return std::max(position, limit);
}

int64_t skip_spaces_rightward(std::string_view text, int64_t position) {
  while (is_space(first_character(text.substr(position)))) {
    position += character_size(text[position]);
  }
  return position;
}

}  // namespace

void AddedTokenFinder::add(std::string_view pattern, const AddedToken& token) {
  if (pattern.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(pattern[0]));
  uint64_t node = 0;
  for (const char byte : pattern) {
    node = children_.try_emplace(edge(node, byte), children_.size() + 1).first->second;
  }
  token_at_node_.try_emplace(node, token);
}

AddedTokenFinder::Found AddedTokenFinder::longest_at(std::string_view text, int64_t begin,
                                                     const Filter& allowed) const {
  Found longest;
  uint64_t node = 0;
  for (Range bytes{begin, begin + 1}; bytes.end <= std::ssize(text); ++bytes.end) {
    const auto child = children_.find(edge(node, text[bytes.end - 1]));
    if (child == children_.end()) break;
    node = child->second;
    const auto token = token_at_node_.find(node);
    if (token != token_at_node_.end() && allowed(token->second, bytes)) {
      longest = {&token->second, bytes};
    }
  }
  return longest;
}

std::vector<AddedTokenFinder::Match> AddedTokenFinder::find_all(std::string_view text,
                                                                const Filter& allowed) const {
  std::vector<Match> matches;
  if (children_.empty()) return matches;
  int64_t spaces_end = 0;  // Kept, so that tokens within one run of spaces do not each scan it.
  for (int64_t position = 0; position < std::ssize(text); ++position) {
    if (!first_bytes_[static_cast<uint8_t>(text[position])]) continue;
    auto [token, bytes] = longest_at(text, position, allowed);
    if (token == nullptr) continue;
    position = bytes.end - 1;
    if (token->single_word && !stands_alone(text, bytes)) continue;
    if (token->lstrip) {
      const int64_t taken = matches.empty() ? 0 : matches.back().bytes.end;
      bytes.begin = skip_spaces_leftward(text, bytes.begin, taken);
    }
    if (token->rstrip) {
      bytes.end = spaces_end = skip_spaces_rightward(text, std::max(bytes.end, spaces_end));
    }
    if (!bytes.empty()) matches.push_back({token->id, bytes});
  }
  return matches;
}

}  // namespace shardwright::tokenizer
