#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/range.h"

namespace shardwright::tokenizer {

inline std::string_view slice(std::string_view text, Range bytes) {
  return text.substr(bytes.begin, bytes.size());
}

/// A text with edits, made from left to right, that can trace its bytes back to the source. The
/// source must outlive it.
class EditedText {
 public:
  explicit EditedText(std::string_view source) : source_(source) {}

  void replace(Range bytes, std::string_view replacement);
  /// Ends the editing. Without edits the result is the source itself, not a copy.
  std::string_view finish();

  /// A part of a replacement stands for all that it replaced; an insertion stands for nothing.
  Range source_of(Range bytes) const;

 private:
  struct Edit {
    Range source;
    Range result;
  };

  void copy_source_up_to(int64_t end);

  std::string_view source_;
  int64_t consumed_ = 0;
  std::string result_;
  std::vector<Edit> edits_;
};

/// Unicode's composed normal form.
struct Nfc {
  static void edit(std::string_view source, EditedText& text);
};

struct Replace {
  std::string pattern;  ///< Plain text, not empty.
  std::string content;

  void edit(std::string_view source, EditedText& text) const;
};

struct Prepend {
  std::string prefix;
  bool unless_present = false;
  bool only_at_start = false;  ///< Of the whole input, and so not after an added token.
};

using Rewrite = std::variant<Nfc, Replace, Prepend>;

/// `at_start` says whether `source` begins the whole input.
EditedText rewrite(const Rewrite& step, std::string_view source, bool at_start);

}  // namespace shardwright::tokenizer
