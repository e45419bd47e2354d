// What has no counterpart in transformers. tests/reference/test_tokenizer.py compares the rest.

#include "text/tokenizer.h"

#include <future>

#include "support/files.h"

namespace shardwright {
namespace {

using testing::ElementsAre;
using Ids = std::vector<TokenId>;

enum Token : TokenId { unknown, mark, a, b, ab, mark_ab, e_acute, less, s, greater, start, tool };

constexpr std::string_view kModel = R"("type": "BPE", "unk_token": "?",
    "vocab": {"?": 0, "▁": 1, "a": 2, "b": 3, "ab": 4, "▁ab": 5, "é": 6, "<": 7, "s": 8, ">": 9},
    "merges": ["a b", ["▁", "ab"]])";
constexpr std::string_view kLlamaNormalizer = R"("normalizer": {"type": "Sequence", "normalizers": [
    {"type": "NFC"}, {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})";

Tokenizer load(std::string_view fields, std::string_view model = kModel,
               std::string_view settings = "{}") {
  const TestFolder folder;
  folder.write("tokenizer.json", fmt::format(R"({{{}, "model": {{{}}}}})", fields, model));
  folder.write("tokenizer_config.json", settings);
  return Tokenizer::load(folder.path());
}

std::string added_tokens(bool normalized) {
  return fmt::format(R"("added_tokens": [
      {{"id": 10, "content": "<s>", "special": true, "normalized": {}}},
      {{"id": 11, "content": "<t>"}}])",
                     normalized);
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(Tokenizer, OffsetsPointIntoTheTextBeforeNormalization) {
  const Encoding encoding = load(kLlamaNormalizer).encode_with_offsets("e\u0301 abb", {});
  EXPECT_THAT(encoding.ids, ElementsAre(mark, e_acute, mark_ab, b));
  EXPECT_THAT(encoding.bytes, ElementsAre(Range{0, 0}, Range{0, 3}, Range{3, 6}, Range{6, 7}));
}

TEST(Tokenizer, OnlySpecialTokensThatOverlapALiteralRangeStayText) {
  const Tokenizer tokenizer = load(added_tokens(false));
  const auto encode = [&](const std::vector<Range>& literal) {
    return tokenizer.encode_with_offsets("<s><s><t>", literal).ids;
  };
  EXPECT_EQ(encode({{1, 1}, {6, 9}}), (Ids{start, start, tool}));
  EXPECT_EQ(encode({{0, 3}}), (Ids{less, s, greater, start, tool}));
  EXPECT_EQ(encode({{5, 9}}), (Ids{start, less, s, greater, tool}));
  EXPECT_EQ(encode({{2, 4}}), (Ids{less, s, greater, less, s, greater, tool}));
}

TEST(Tokenizer, LiteralRangesHoldThroughNormalization) {
  const Tokenizer tokenizer = load(fmt::format("{}, {}", kLlamaNormalizer, added_tokens(true)));
  const std::vector<Range> literal{{0, 7}};
  EXPECT_EQ(tokenizer.encode_with_offsets("ab <s> <s>", literal).ids,
            (Ids{mark_ab, mark, less, s, greater, start}));
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = load(kLlamaNormalizer);
  for (const char* text : {"ab\xFF", "ab\x80", "ab\xC3", "ab\xC0\xAF", "ab\xE0\x80\x80",
                           "ab\xE2\x96z", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80"}) {
    EXPECT_THAT([&] { tokenizer.encode(text, false); }, refused_with("not UTF-8 at byte 2"));
  }
}

// At these sizes, quadratic work would run into the test's time limit.
TEST(Tokenizer, LongRunsTakeNearlyLinearTime) {
  constexpr int kCount = 500'000;
  const Tokenizer tokenizer = load(R"json("normalizer": {"type": "NFC"},
      "added_tokens": [{"id": 10, "content": "\t", "lstrip": true, "rstrip": true}],
      "pre_tokenizer": {"type": "Split", "behavior": "Isolated",
                        "pattern": {"Regex": "\\p{L}+|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}})json");
  EXPECT_EQ(tokenizer.encode(repeated("ab", kCount), false), Ids(kCount, ab));
  EXPECT_EQ(tokenizer.encode(repeated(" ", kCount), false), Ids(kCount, unknown));
  EXPECT_EQ(tokenizer.encode(repeated("\t", kCount), false), Ids{start});
  EXPECT_EQ(tokenizer.encode(repeated("\u0301\u0323", kCount), false), Ids(2 * kCount, unknown));
  EXPECT_EQ(tokenizer.encode(repeated("é ", kCount), false).size(), 2 * kCount);
}

TEST(Tokenizer, ThreadsAndTokenizersDoNotMixUpTheirWords) {
  const Tokenizer merging = load(kLlamaNormalizer);
  const Tokenizer plain =
      load(kLlamaNormalizer, R"("vocab": {"▁": 1, "a": 2, "b": 3}, "merges": [])");
  const auto work = [&] {
    for (int i = 0; i < 2000; ++i) {
      ASSERT_EQ(merging.encode("ab", false), Ids{mark_ab});
      ASSERT_EQ(plain.encode("ab", false), (Ids{mark, a, b}));
    }
  };
  auto other = std::async(std::launch::async, work);
  work();
  other.get();
}

TEST(Tokenizer, FollowsTheFileWhereTheLlamaClassWouldDropSpaces) {
  const Tokenizer tokenizer = load(
      R"("pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false})",
      R"("vocab": {"Ġ": 1, "a": 2}, "merges": [])", R"({"tokenizer_class": "LlamaTokenizer"})");
  EXPECT_EQ(tokenizer.encode("a a", false), (Ids{a, mark, a}));
}

using Refusals = std::vector<std::pair<const char*, const char*>>;

TEST(Tokenizer, RefusesUnknownComponentsByName) {
  for (const auto& [fields, message] : Refusals{
           {R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}]})",
            R"(normalizer.normalizers[0].type is "NFKC")"},
           {R"("normalizer": {"type": "Replace", "pattern": {"Regex": " +"}})", "pattern.Regex"},
           {R"("normalizer": 3)", "normalizer must be an object, but is 3"},
           {R"("pre_tokenizer": {"type": "Whitespace"})", "Whitespace"},
           {R"("pre_tokenizer": {"type": "Split", "pattern": {"String": "a"},
                                 "behavior": "Contiguous"})",
            "Contiguous"},
           {R"("pre_tokenizer": {"type": "Sequence",
                "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]})",
            "must be last"},
           {R"("post_processor": {"type": "RobertaProcessing"})", "RobertaProcessing"},
           {R"("decoder": {"type": "WordPiece"})", "WordPiece"},
           {R"("added_tokens": [{"id": 3}])", "added_tokens[0].content must be a string"},
           {R"("decoder": )", "not valid JSON"}}) {
    EXPECT_THAT([&] { load(fields); }, refused_with("tokenizer.json", message));
  }
}

TEST(Tokenizer, RefusesPatternsThatTheTwoRegexLibrariesReadDifferently) {
  for (const char* pattern :
       {R"(\\w+)", R"(\\h)", R"(\\p{Han})", "[a-z&&[^b]]", "a{1,3}+", "(?m:.)", "(a"}) {
    const std::string fields = fmt::format(
        R"("pre_tokenizer": {{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": "{}"}}}})",
        pattern);
    EXPECT_THAT([&] { load(fields); }, refused_with("pre_tokenizer.pattern.Regex")) << pattern;
  }
}

TEST(Tokenizer, RefusesOtherAndDamagedModels) {
  for (const auto& [model, message] : Refusals{
           {R"("type": "Unigram", "vocab": [["a", 0.5]])", "Unigram"},
           {R"("vocab": {"a": 0})", "model.merges is missing"},
           {R"("vocab": {"a": -1}, "merges": [])", R"(the id of "a")"},
           {R"("vocab": {"a": 4000000000}, "merges": [])", R"(the id of "a")"},
           {R"("vocab": {"a": 0}, "merges": ["a a"])", R"(merge 1 needs the token "aa")"},
           {R"("vocab": {"a": 0}, "merges": ["a a", "a"])", "merge 2 must be two tokens"},
           {R"("vocab": {"a": 0}, "merges": [["a"]])", "merge 1 must be two tokens"},
           {R"("vocab": {"a": 0}, "merges": [["a", "a", "a"]])", "merge 1 must be two tokens"},
           {R"("vocab": {}, "merges": [], "dropout": 0.1)", "model.dropout"},
           {R"("vocab": {}, "merges": [], "unk_token": "?")", "model.unk_token"},
           {R"("vocab": {}, "merges": [], "end_of_word_suffix": "</w>")", "end_of_word_suffix"}}) {
    EXPECT_THAT([&] { load(kLlamaNormalizer, model); }, refused_with("tokenizer.json", message));
  }
}

TEST(Tokenizer, RefusesSettingsThatWouldChangeTheIds) {
  for (const auto& [settings, message] : Refusals{
           {R"({"tokenizer_class": "CodeLlamaTokenizer"})", "CodeLlamaTokenizer"},
           {R"({"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}})", "auto_map"},
           {R"({"split_special_tokens": true})", "split_special_tokens"},
           {R"({"fix_mistral_regex": true})", "fix_mistral_regex"},
           {R"({"added_tokens_decoder": {"x": {"content": "a"}}})", "added_tokens_decoder.x"}}) {
    EXPECT_THAT([&] { load(kLlamaNormalizer, kModel, settings); },
                refused_with("tokenizer_config.json", message));
  }
}

TEST(Tokenizer, SaysHowToGetAMissingTokenizerJson) {
  const TestFolder folder;
  const auto load_folder = [&] { Tokenizer::load(folder.path()); };
  EXPECT_THAT(load_folder, refused_with(folder.path().c_str(), "no tokenizer.json"));
  folder.write("tokenizer.model", "");
  EXPECT_THAT(load_folder, refused_with("tokenizer.model", "save_pretrained"));
}

}  // namespace
}  // namespace shardwright
