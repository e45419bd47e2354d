// tokenizer_driver FOLDER: prints what the tokenizer declares, then answers each line of input.
// A line is {"text": ..., "literal": [[begin, end], ...]} to encode, or {"ids": [...]} to decode.

#include <nlohmann/json.hpp>

#include <iostream>

#include "base/error.h"
#include "text/tokenizer.h"

namespace shardwright {
namespace {

using nlohmann::json;

json describe(const Tokenizer& tokenizer) {
  std::vector<TokenId> special;
  for (TokenId id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.is_special(id)) special.push_back(id);
  }
  return {{"size", tokenizer.size()},
          {"special", special},
          {"eos", tokenizer.eos_id() ? json(*tokenizer.eos_id()) : json()},
          {"named", tokenizer.named_tokens()}};
}

json answer(const Tokenizer& tokenizer, const json& request) {
  if (request.contains("ids")) return tokenizer.decode(request["ids"].get<std::vector<TokenId>>());
  const std::string text = request.at("text");
  std::vector<Range> literal;
  for (const json& range : request.value("literal", json::array())) {
    literal.push_back({range[0], range[1]});
  }
  const Encoding encoding = tokenizer.encode_with_offsets(text, literal);
  json bytes = json::array();
  for (const Range range : encoding.bytes) bytes.push_back({range.begin, range.end});
  return {{"ids", encoding.ids}, {"bytes", bytes}, {"framed", tokenizer.encode(text, true)}};
}

}  // namespace
}  // namespace shardwright

int main(int argc, char** argv) {
  using namespace shardwright;
  try {
    if (argc != 2) throw InputError("usage: tokenizer_driver FOLDER");
    const Tokenizer tokenizer = Tokenizer::load(argv[1]);
    std::cout << describe(tokenizer) << '\n';
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << answer(tokenizer, json::parse(line)) << '\n';
    }
  } catch (const InputError& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
