// Answers each JSON line on standard input with one on standard output.
//   {"source"}                                                     -> {"text"}
//   {"folder", "file"?, "conversation", "add_generation_prompt"}   -> {"text", "ids",
//   "from_assistant"}
// An InputError ends the answer with "error".

#include <nlohmann/json.hpp>

#include <iostream>
#include <map>

#include "base/error.h"
#include "text/chat_template.h"
#include "text/jinja/template.h"

namespace shardwright {
namespace {

const Tokenizer& tokenizer_of(const std::string& folder) {
  static std::map<std::string, Tokenizer> loaded;
  if (!loaded.contains(folder)) loaded.emplace(folder, Tokenizer::load(folder));
  return loaded.at(folder);
}

void answer(const Json& request, Json& reply) {
  if (request.contains("source")) {
    reply["text"] =
        jinja::Template("test", request["source"].get<std::string>()).render({}).bytes();
    return;
  }
  const std::string folder = request["folder"];
  const std::optional<ChatTemplate> chat =
      request.contains("file")
          ? ChatTemplate::from_file(request["file"].get<std::string>(), tokenizer_of(folder))
          : ChatTemplate::load(folder, tokenizer_of(folder));
  if (!chat) return;
  reply["text"] = chat->render(request["conversation"], request["add_generation_prompt"]);
  const ChatEncoding encoding =
      chat->encode(request["conversation"], request["add_generation_prompt"]);
  reply["ids"] = encoding.ids;
  reply["from_assistant"] = encoding.from_assistant;
}

}  // namespace
}  // namespace shardwright

int main() {
  using shardwright::Json;
  for (std::string line; std::getline(std::cin, line);) {
    Json reply = Json::object();
    try {
      shardwright::answer(Json::parse(line), reply);
    } catch (const shardwright::InputError& error) {
      reply["error"] = error.what();
    }
    std::cout << reply.dump() << '\n' << std::flush;
  }
}
