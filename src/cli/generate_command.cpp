#include <nlohmann/json.hpp>
#include <unistd.h>

#include <iostream>

#include "base/clock.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/serving_flags.h"
#include "infer/run_service.h"
#include "serve/generation_config.h"
#include "serve/text_stream.h"

namespace shardwright {
namespace {

struct GenerateFlags : ServingFlags {
  std::optional<std::string> prompt;
  std::vector<int64_t> prompt_ids;
  bool chat = false;
  std::optional<std::string> system;
  int64_t max_tokens = 256;
  double temperature = 0;
  double top_p = 1;
  int64_t top_k = 0;
  std::optional<int64_t> seed;

  void add_prompt_flags(Flags& flags) {
    flags.section("Prompt (defaults come from generation_config.json)");
    flags.add("--prompt", prompt, "Text to continue; with --chat, one message to answer");
    flags.add("--prompt-ids", prompt_ids, "ID,ID,...", {0}, "Or token ids to continue");
    flags.add("--chat", chat, "Answer each line of standard input, through the chat template");
    flags.add("--system", system, "The chat's system message");
    flags.add("--max-tokens", max_tokens, {1}, "The most to generate for a prompt");
    flags.add("--temperature", temperature, {0, 100}, "0 takes the likeliest token");
    flags.add("--top-p", top_p, {0, 1}, "Sample from the likeliest that make up this share");
    flags.add("--top-k", top_k, {0}, "Sample from this many of the likeliest; 0 is all");
    flags.add("--seed", seed, {0, 0x1p53}, "For sampling (default: a new one each time)");
  }

  void check(const Flags& flags) const {
    flags.require("--model");
    if (!prompt_ids.empty() && (prompt || chat))
      throw InputError("--prompt-ids takes the place of --prompt and --chat; give one");
    if (prompt_ids.empty() && !prompt && !chat)
      throw InputError("give --prompt, --prompt-ids or --chat");
    if (!chat && (system || chat_template))
      throw InputError("{} needs --chat", system ? "--system" : "--chat-template");
  }

  Json opening() const {
    Json messages = Json::array();
    if (system) messages.push_back({{"role", "system"}, {"content", *system}});
    if (prompt) messages.push_back({{"role", "user"}, {"content", *prompt}});
    return messages;
  }

  // None for a chat that is yet to be typed.
  std::optional<std::vector<TokenId>> tokens(const ServedModel& served) const {
    if (chat && !served.chat_template) {
      throw InputError("the model has no chat template; give one with --chat-template FILE");
    }
    if (chat && !prompt) return std::nullopt;
    if (chat) return served.chat_template->encode_prompt({{"messages", opening()}});
    if (!prompt) return std::vector<TokenId>(prompt_ids.begin(), prompt_ids.end());
    if (!served.tokenizer) throw InputError("the model has no tokenizer; use --prompt-ids");
    return served.tokenizer->encode(*prompt, /*add_special_tokens=*/true);
  }

  Prompt settings(const Flags& flags, Prompt settings) const {
    Sampling& sampling = settings.sampling;
    if (flags.given("--max-tokens") || settings.max_tokens == Prompt().max_tokens)
      settings.max_tokens = max_tokens;
    if (flags.given("--temperature")) sampling.temperature = static_cast<float>(temperature);
    if (flags.given("--top-p")) sampling.top_p = static_cast<float>(top_p);
    if (flags.given("--top-k")) sampling.top_k = top_k;
    if (sampling.temperature == 0 && (flags.given("--top-p") || flags.given("--top-k"))) {
      throw InputError("--top-p and --top-k need a --temperature above 0");
    }
    sampling.seed = seed ? *seed : random_seed();
    return settings;
  }
};

// Answers prompts on standard output: as the text comes, or as a JSON object each.
struct Speaker {
  Service& service;
  const ServedModel& model;
  Prompt settings;
  bool json;

  std::string answer(std::vector<TokenId> tokens, bool is_chat) const {
    service.wait_until_ready();
    Prompt prompt = settings;
    prompt.tokens = std::move(tokens);
    Stream stream = service.submit({prompt});
    TextStream text(model.tokenizer, is_chat ? std::nullopt : std::optional(prompt.tokens.back()));
    std::string whole;
    std::vector<TokenId> generated;
    const auto write = [&](const std::string& part) {
      whole += part;
      if (!json && !(std::cout << part << std::flush)) throw Failure("cannot print the text");
    };
    Finish finish = Finish::not_yet;
    const double start = steady_seconds();
    while (finish == Finish::not_yet) {
      for (const Event& event : stream.take(1)) {
        finish = event.finish;
        if (finish == Finish::failure) throw Failure("{}", event.failure);
        generated.push_back(event.drawn.token);
        if (finish != Finish::stop) write(text.add(event.drawn.token));
      }
    }
    write(text.finish());
    const std::string reason = finish == Finish::stop ? "stop" : "length";
    if (json)
      Report()
          .add("text", whole)
          .add("token_ids", generated)
          .add("finish_reason", reason)
          .print(true);
    std::cout << (json ? "" : "\n") << std::flush;
    log_info("{} tokens after {} of prompt, in {:.2f} s{}", generated.size(), prompt.tokens.size(),
             steady_seconds() - start, finish == Finish::stop ? "" : "; cut off at the limit");
    return whole;
  }

  void chat(const GenerateFlags& given) const {
    Json messages = given.opening();
    const auto turn = [&](const std::string& line) {
      Json next = messages;
      next.push_back({{"role", "user"}, {"content", line}});
      const std::string reply =
          answer(model.chat_template->encode_prompt({{"messages", next}}), true);
      next.push_back({{"role", "assistant"}, {"content", reply}});
      messages = std::move(next);
    };
    service.wait_until_ready();
    const bool is_interactive = isatty(STDIN_FILENO) == 1;
    for (std::string line;
         std::cerr << (is_interactive ? "> " : ""), std::getline(std::cin, line);) {
      try {
        if (!line.empty()) turn(line);
      } catch (const InputError& error) {
        if (!is_interactive) throw;
        log_info("error: {}", error.what());
      }
    }
  }
};

}  // namespace

int generate_command(std::span<const std::string> arguments) {
  Flags flags("generate", "Continues a prompt, or chats.",
              "shardwright generate --model HuggingFaceTB/SmolLM2-135M-Instruct --chat --tp 2");
  GenerateFlags given;
  given.add_prompt_flags(flags);
  given.add_to(flags);
  if (!flags.parse(arguments)) return 0;
  given.check(flags);

  given.settle_layout(flags, /*sequences=*/1);
  const ServingJob serving = given.make_job("generate", /*sequences=*/1);
  run_service(serving, OnLoss::stop, [&](Service& service, const auto& started) {
    const ServedModel model = given.read_text_files(serving.job.source, /*usual_temperature=*/0);
    const Speaker speaker{service, model, given.settings(flags, model.defaults), flags.json()};
    const auto tokens = given.tokens(model);
    started();
    if (tokens) {
      speaker.answer(*tokens, given.chat);
    } else {
      speaker.chat(given);
    }
  });
  return 0;
}

}  // namespace shardwright
