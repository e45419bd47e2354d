#include "text/tokenizer/pipeline.h"

#include <fmt/format.h>

namespace shardwright::tokenizer {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
/// Digits goes by Rust's tables, which have the numerals of Unicode 17 that PCRE2's lack.
constexpr std::string_view kNumeral = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

}  // namespace

void Pipeline::add_byte_level(bool add_prefix_space, bool use_regex) {
  if (add_prefix_space) pre_tokenizer.emplace_back(Prepend{.prefix = " ", .unless_present = true});
  if (use_regex) pre_tokenizer.emplace_back(Split{Regex::from_oniguruma(kGpt2Words)});
  bpe.byte_level = true;
}

void Pipeline::add_digits(bool individual_digits) {
  pre_tokenizer.emplace_back(
      Split{Regex(fmt::format("{}{}", kNumeral, individual_digits ? "" : "+"))});
}

void Pipeline::add_metaspace(const std::string& mark, PrependScheme scheme, bool split) {
  pre_tokenizer.emplace_back(Replace{" ", mark});
  if (scheme != PrependScheme::never) {
    pre_tokenizer.emplace_back(Prepend{
        .prefix = mark, .unless_present = true, .only_at_start = scheme == PrependScheme::first});
  }
  if (split)
    pre_tokenizer.emplace_back(Split{Regex(fmt::format("{0}[^{0}]*", escape_pattern(mark)))});
}

Pipeline gpt2_pipeline(bool add_prefix_space) {
  Pipeline pipeline{.decoder = {decoders::ByteLevel{}}};
  pipeline.add_byte_level(add_prefix_space, /*use_regex=*/true);
  return pipeline;
}

Pipeline qwen2_pipeline(bool add_prefix_space) {
  Pipeline pipeline{.normalizer = {Nfc{}},
                    .pre_tokenizer = {Split{Regex::from_oniguruma(kQwen2Words)}},
                    .decoder = {decoders::ByteLevel{}}};
  pipeline.add_byte_level(add_prefix_space, /*use_regex=*/false);
  return pipeline;
}

Pipeline llama_pipeline(bool add_prefix_space, bool legacy) {
  const std::string mark(kSpaceMark);
  Pipeline pipeline{.bpe = {.byte_fallback = true},
                    .decoder = {Replace{mark, " "}, decoders::ByteFallback{}, decoders::Fuse{}}};
  auto scheme = PrependScheme::never;
  if (add_prefix_space) {
    scheme = legacy ? PrependScheme::always : PrependScheme::first;
    pipeline.decoder.emplace_back(decoders::Strip{.content = " ", .start = 1});
  }
  pipeline.add_metaspace(mark, scheme, /*split=*/false);
  return pipeline;
}

}  // namespace shardwright::tokenizer
