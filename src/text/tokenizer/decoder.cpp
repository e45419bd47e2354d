#include "text/tokenizer/decoder.h"

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/utf8.h"

namespace shardwright::tokenizer {
namespace {

using Tokens = std::vector<std::string>;

std::string replaced(const Replace& replace, std::string_view token) {
  EditedText text(token);
  replace.edit(token, text);
  return std::string(text.finish());
}

std::string join(const Tokens& tokens, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) text.append(i > 0 ? separator : "").append(tokens[i]);
  return text;
}

void run(const Replace& step, Tokens& tokens) {
  for (std::string& token : tokens) token = replaced(step, token);
}

void run(decoders::ByteLevel, Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += from_byte_level(token).value_or(token);
  tokens = {repair_utf8(bytes)};
}

void run(decoders::ByteFallback, Tokens& tokens) {
  Tokens result;
  std::string bytes;
  const auto flush = [&] {
    // One bad byte spoils its whole run.
    if (valid_utf8_size(bytes) < bytes.size()) {
      result.insert(result.end(), bytes.size(), std::string(kReplacementCharacter));
    } else if (!bytes.empty()) {
      result.push_back(bytes);
    }
    bytes.clear();
  };
  for (std::string& token : tokens) {
    if (const auto byte = from_byte_token(token)) {
      bytes += *byte;
    } else {
      flush();
      result.push_back(std::move(token));
    }
  }
  flush();
  tokens = std::move(result);
}

void run(const decoders::Fuse& step, Tokens& tokens) { tokens = {join(tokens, step.separator)}; }

void run(const decoders::Strip& step, Tokens& tokens) {
  for (std::string& token : tokens) {
    std::string_view kept = token;
    for (int64_t i = 0; i < step.start && kept.starts_with(step.content); ++i) {
      kept.remove_prefix(step.content.size());
    }
    for (int64_t i = 0; i < step.stop && kept.ends_with(step.content); ++i) {
      kept.remove_suffix(step.content.size());
    }
    token = std::string(kept);
  }
}

void run(const decoders::Metaspace& step, Tokens& tokens) {
  if (step.drop_first && !tokens.empty()) tokens[0] = replaced({step.mark, ""}, tokens[0]);
  run(Replace{step.mark, " "}, tokens);
}

}  // namespace

std::string decode_tokens(const std::vector<DecoderStep>& steps, Tokens tokens) {
  for (const DecoderStep& step : steps) {
    std::visit([&](const auto& kind) { run(kind, tokens); }, step);
  }
  return join(tokens, "");
}

}  // namespace shardwright::tokenizer
