#include "api/reply_parser.h"

#include "support/files.h"

namespace shardwright {
namespace {

using enum ToolForm;

std::string parse(std::optional<ToolForm> form, std::string_view text, size_t piece) {
  ReplyParser parser({form, {"f", "g"}});
  std::string reasoning;
  std::string content;
  std::string calls;
  for (size_t at = 0; at < text.size() + piece; at += piece) {
    const ReplyPart part =
        parser.add(text.substr(std::min(at, text.size()), piece), at >= text.size());
    reasoning += part.reasoning;
    content += part.content;
    for (const ToolCall& call : part.calls) calls += call.name + call.arguments;
  }
  return reasoning + "|" + content + "|" + calls;
}

void expect_parts(std::optional<ToolForm> form, std::string_view text, std::string_view parts) {
  for (size_t piece = 1; piece <= text.size(); ++piece) {
    ASSERT_EQ(parse(form, text, piece), parts) << "in pieces of " << piece;
  }
}

TEST(ReplyParser, SplitsOffReasoning) {
  expect_parts({}, "<think>\nhm <b>\n</think>\n\nYes. ", "hm <b>|Yes. |");
  expect_parts({}, "<think>cut off </thi", "cut off </thi||");
  expect_parts({}, " <thing> and <think>", "| <thing> and <think>|");
}

TEST(ReplyParser, ReadsEachForm) {
  expect_parts(qwen,
               "<think>x</think>Look.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": "
               "\"\\\"}</tool_call>\"}}\n</tool_call>\n<tool_call>{\"name\": \"g\"}</tool_call>",
               R"(x|Look.|f{"a":"\"}</tool_call>"}g{})");
  expect_parts(llama, R"({"name": "f", "parameters": {"a": [1]}}; {"name": "g", "parameters": {}})",
               R"(||f{"a":[1]}g{})");
  expect_parts(llama, R"(<|python_tag|>{"name": "f", "parameters": {}})", "||f{}");
  expect_parts(mistral, R"([TOOL_CALLS] [{"name": "f", "arguments": {"a": 1}}, {"name": "g"}])",
               R"(||f{"a":1}g{})");
  expect_parts(mistral, R"([TOOL_CALLS]f[ARGS]{"a": 1}[TOOL_CALLS]g[ARGS]{})", R"(||f{"a":1}g{})");
}

TEST(ReplyParser, LeavesWhatIsNoCallAsItWas) {
  for (const auto& [form, text] :
       {std::pair{qwen, "a\n<tool_call>{\"name\": \"f\", oops}</tool_call>"},
        {qwen, R"(<tool_call>{"name": "f", "argum)"},
        {qwen, "1 < 2 <tool \n"},
        {llama, R"({"name": "Ada", "born": 1815} is JSON)"},
        {llama, "<|python_tag|>print([1])"},
        {mistral, "[TOOL_CALLS]f[ARGS]{oops}"},
        {mistral, "[TOOL_CALLS][]"}}) {
    expect_parts(form, text, fmt::format("|{}|", text));
  }
  expect_parts({}, "<tool_call>{}", "|<tool_call>{}|");
}

}  // namespace
}  // namespace shardwright
