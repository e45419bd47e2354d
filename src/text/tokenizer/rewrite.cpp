#include "text/tokenizer/rewrite.h"

#include <algorithm>

namespace shardwright::tokenizer {

void EditedText::copy_source_up_to(int64_t end) {
  result_ += slice(source_, {consumed_, end});
  consumed_ = end;
}

void EditedText::replace(Range bytes, std::string_view replacement) {
  copy_source_up_to(bytes.begin);
  const int64_t begin = std::ssize(result_);
  result_ += replacement;
  edits_.push_back({bytes, {begin, std::ssize(result_)}});
  consumed_ = bytes.end;
}

std::string_view EditedText::finish() {
  if (edits_.empty()) return source_;
  copy_source_up_to(std::ssize(source_));
  return result_;
}

Range EditedText::source_of(Range bytes) const {
  const auto source_of_byte = [&](int64_t byte) -> Range {
    const auto after = std::ranges::partition_point(
        edits_, [&](const Edit& edit) { return edit.result.begin <= byte; });
    if (after == edits_.begin()) return {byte, byte + 1};
    const Edit& edit = after[-1];
    if (edit.result.contains(byte)) return edit.source;
    return Range{byte, byte + 1}.shifted(edit.source.end - edit.result.end);
  };
  const int64_t begin = source_of_byte(bytes.begin).begin;
  return {begin, bytes.empty() ? begin : source_of_byte(bytes.end - 1).end};
}

void Replace::edit(std::string_view source, EditedText& text) const {
  for (size_t found = source.find(pattern); found != std::string_view::npos;
       found = source.find(pattern, found + pattern.size())) {
    text.replace(Range{0, std::ssize(pattern)}.shifted(found), content);
  }
}

EditedText rewrite(const Rewrite& step, std::string_view source, bool at_start) {
  EditedText text(source);
  if (const auto* replace = std::get_if<Replace>(&step)) {
    replace->edit(source, text);
  } else if (const auto* prepend = std::get_if<Prepend>(&step)) {
    const bool skip = source.empty() || (prepend->only_at_start && !at_start) ||
                      (prepend->unless_present && source.starts_with(prepend->prefix));
    if (!skip) text.replace({0, 0}, prepend->prefix);
  } else {
    Nfc::edit(source, text);
  }
  return text;
}

}  // namespace shardwright::tokenizer
