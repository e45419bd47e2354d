#include "data/describe_sample.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "base/range.h"

namespace shardwright {
namespace {

constexpr int64_t kIdsPerLine = 16;
constexpr std::string_view kGreen = "\x1b[32m";
constexpr std::string_view kDim = "\x1b[2m";
constexpr std::string_view kPlain = "\x1b[0m";

// Lines break after each newline. Nothing in them can move a terminal's cursor.
std::vector<std::string> escaped_lines(std::string_view text) {
  std::vector<std::string> lines(1);
  for (size_t index = 0; index < text.size(); ++index) {
    const auto byte = static_cast<unsigned char>(text[index]);
    const unsigned char next = index + 1 < text.size() ? text[index + 1] : 0;
    if (const size_t named = std::string_view("\n\r\t\\").find(text[index]); named < 4) {
      lines.back() += {'\\', "nrt\\"[named]};
    } else if (byte < ' ' || byte == 0x7f) {
      lines.back() += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {
      lines.back() += fmt::format("\\u{:04x}", next);
      ++index;
    } else {
      lines.back() += text[index];
    }
    if (byte == '\n' && index + 1 < text.size()) lines.emplace_back();
  }
  return lines;
}

std::vector<std::string> id_lines(std::span<const TokenId> ids) {
  std::vector<std::string> lines;
  for (int64_t begin = 0; begin < std::ssize(ids); begin += kIdsPerLine) {
    const auto line = ids.subspan(begin, std::min(kIdsPerLine, std::ssize(ids) - begin));
    lines.push_back(fmt::to_string(fmt::join(line, " ")));
  }
  return lines;
}

// Some decoders drop a space at the start of a text, so a run is decoded after what precedes it.
std::string decode_run(const Tokenizer& tokenizer, std::span<const TokenId> ids, Range run) {
  const std::string before = tokenizer.decode(ids.first(run.begin));
  const std::string through = tokenizer.decode(ids.first(run.end));
  return {std::ranges::mismatch(before, through).in2, through.end()};
}

std::string describe_run(std::span<const TokenId> ids, Range run, bool trained,
                         const std::optional<Tokenizer>& tokenizer, bool colour) {
  const std::span<const TokenId> so_far = ids.first(run.end);
  // A token file may hold ids that the model has and its tokenizer lacks.
  const bool decodable = tokenizer && std::ranges::max(so_far) < tokenizer->size();
  const std::string_view style = trained ? kGreen : kDim;
  std::string text;
  for (const std::string& line : decodable ? escaped_lines(decode_run(*tokenizer, ids, run))
                                           : id_lines(so_far.subspan(run.begin))) {
    text += fmt::format("  {}{} |{}{}\n", colour ? style : "", trained ? "trained" : "context",
                        line, colour ? kPlain : "");
  }
  return text;
}

std::string describe_document(std::span<const TokenId> inputs, std::span<const TokenId> targets,
                              const std::optional<Tokenizer>& tokenizer, bool colour) {
  std::vector<TokenId> ids(inputs.begin(), inputs.end());
  if (targets.back() != kNoTarget) ids.push_back(targets.back());
  const auto trained = [&](int64_t index) { return index > 0 && targets[index - 1] != kNoTarget; };
  std::string text;
  for (Range run; run.begin < std::ssize(ids); run.begin = run.end) {
    while (run.end < std::ssize(ids) && trained(run.end) == trained(run.begin)) ++run.end;
    text += describe_run(ids, run, trained(run.begin), tokenizer, colour);
  }
  return text;
}

}  // namespace

std::string describe_sample(const Sample& sample, const std::optional<Tokenizer>& tokenizer,
                            bool colour) {
  std::string text;
  int64_t begin = 0;
  int64_t number = 0;
  for (const int64_t length : sample.document_lengths) {
    const auto inputs = std::span(sample.tokens).subspan(begin, length);
    const auto targets = std::span(sample.targets).subspan(begin, length);
    text += fmt::format("document {} of {}: {} positions, {} trained\n", ++number,
                        sample.document_lengths.size(), length,
                        length - std::ranges::count(targets, kNoTarget));
    text += describe_document(inputs, targets, tokenizer, colour);
    begin += length;
  }
  return text;
}

}  // namespace shardwright
