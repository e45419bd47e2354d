#include "text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <limits>

#include "base/error.h"

namespace shardwright::tokenizer {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

/// What a thread needs in order to match.
struct Matcher {
  Matcher() {
    // The defaults give up on a long run of spaces.
    pcre2_set_match_limit(context.get(), std::numeric_limits<uint32_t>::max());
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
  }

  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(32 << 10, 64 << 20, nullptr),
                               pcre2_jit_stack_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

std::string error_text(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

/// The size of the construct that `rest` begins with, if both libraries read it alike.
std::optional<size_t> shared_construct_size(std::string_view rest, bool in_class) {
  static const Regex shared_escape(R"(^\\([pP]\{[A-Z][a-z]?\}|x\{\w+\}|[dDfnrt]|[^a-zA-Z0-9]))");
  static const Regex shared_group(R"(^\((\?(i?:|<?[=!]|>)|(?![?*])))");
  // To Oniguruma "{1,3}+" is a repeated count, and "{2}?" an optional one.
  static const Regex differing_count(R"(^\{([\d,]+\}\+|\d+\}\?))");
  const auto size_of = [&](const Regex& regex) -> std::optional<size_t> {
    if (const auto match = regex.find(rest)) return match->size();
    return std::nullopt;
  };
  if (rest[0] == '\\') return size_of(shared_escape);
  if (in_class && (rest[0] == '[' || rest.starts_with("&&"))) return std::nullopt;
  if (!in_class && rest[0] == '(') return size_of(shared_group);
  if (!in_class && rest[0] == '{' && size_of(differing_count)) return std::nullopt;
  return 1;
}

}  // namespace

struct Regex::Code {
  Owned<pcre2_code> compiled;
  bool is_machine_code;
};

Regex::Regex(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> compiled(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                    PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr),
      pcre2_code_free);
  if (!compiled) throw InputError("is not valid at byte {}: {}", offset, error_text(error));
  // Where a system forbids executable memory, the interpreter finds the same matches.
  const bool is_machine_code = pcre2_jit_compile(compiled.get(), PCRE2_JIT_COMPLETE) == 0;
  code_ = std::make_shared<const Code>(std::move(compiled), is_machine_code);
}

Regex Regex::from_oniguruma(std::string_view pattern) {
  std::string translated = "(?m)";  // Oniguruma's ^ and $ match at every line.
  bool in_class = false;
  while (!pattern.empty()) {
    // PCRE2's \s also takes U+180E, which Unicode no longer counts as a space.
    if (pattern.starts_with("\\s") || pattern.starts_with("\\S")) {
      translated += pattern[1] == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
      pattern.remove_prefix(2);
      continue;
    }
    const auto size = shared_construct_size(pattern, in_class);
    if (!size) throw InputError("has an unsupported construct at \"{:.12}\"", pattern);
    if (pattern[0] == '[' || pattern[0] == ']') in_class = pattern[0] == '[';
    translated += pattern.substr(0, *size);
    pattern.remove_prefix(*size);
  }
  return Regex(translated);
}

std::optional<Range> Regex::find(std::string_view text, size_t start) const {
  thread_local const Matcher matcher;
  const auto match = code_->is_machine_code ? pcre2_jit_match : pcre2_match;
  const int status =
      match(code_->compiled.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
            PCRE2_NO_UTF_CHECK, matcher.data.get(), matcher.context.get());
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0) throw Failure("the tokenizer's split pattern failed: {}", error_text(status));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(matcher.data.get());
  return Range{static_cast<int64_t>(bounds[0]), static_cast<int64_t>(bounds[1])};
}

std::string escape_pattern(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (byte > 0 && std::ispunct(byte) != 0) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

}  // namespace shardwright::tokenizer
