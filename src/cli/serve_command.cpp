#include "api/http_server.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/serving_flags.h"
#include "files/environment.h"
#include "infer/run_service.h"

namespace shardwright {
namespace {

constexpr size_t kLeastBodyLimit = 1 << 20;
constexpr size_t kBodyBytesForAToken = 32;
constexpr size_t kSpareConnections = 64;  // For refusals, monitoring, and clients that only idle.

struct ServeFlags : ServingFlags {
  std::optional<std::string> host;
  int64_t port = 8000;
  std::optional<std::string> api_key;
  std::optional<std::string> name;
  int64_t max_sequences = 64;
  int64_t max_queue = 256;

  void add_server_flags(Flags& flags) {
    flags.section("Server");
    flags.add("--host", host, "The address to listen at (default: 127.0.0.1)");
    flags.add("--port", port, {0, 65535}, "0 takes any that is free");
    flags.add("--api-key", api_key,
              "The bearer token that clients must send; or set SHARDWRIGHT_API_KEY");
    flags.add("--served-model-name", name,
              "The model's name in the API (default: as given to --model)");
    flags.add("--max-sequences,--max-num-seqs", max_sequences, {1, 4096},
              "How many a replica runs at once");
    flags.add("--max-queue", max_queue, {1, 4096}, "How many may wait; further requests get 503");
  }

  HttpSettings http_settings(const ServingJob& serving) const {
    const HttpSettings settings{
        {host.value_or("127.0.0.1"), static_cast<int>(port)},
        api_key ? api_key : first_variable({"SHARDWRIGHT_API_KEY"}),
        std::max<size_t>(kLeastBodyLimit, kBodyBytesForAToken * serving.cache.context),
        max_sequences * serving.job.layout.mesh.data + max_queue + kSpareConnections};
    if (!settings.api_key && host && *host != "localhost" && !is_loopback(*host)) {
      log_warning("anyone who can reach {} can use this model; --api-key guards it", *host);
    }
    return settings;
  }
};

}  // namespace

int serve_command(std::span<const std::string> arguments) {
  Flags flags(
      "serve", "Serves a model behind the OpenAI API. Across machines, node 0 has the endpoint.",
      "shardwright serve --model HuggingFaceTB/SmolLM2-135M-Instruct --tp 2 --quantize int8");
  ServeFlags given;
  given.add_server_flags(flags);
  given.add_to(flags);
  if (!flags.parse(arguments)) return 0;
  flags.require("--model");
  if (given.api_key == "") throw InputError("--api-key is empty; give a secret, or leave it out");
  if (given.host == "") throw InputError("--host is empty; give an address, or leave it out");

  given.settle_layout(flags, given.max_sequences);
  ServingJob serving = given.make_job("serve", given.max_sequences);
  serving.most_waiting = given.max_queue;
  run_service(serving, OnLoss::start_again, [&](Service& service, const auto& started) {
    ServedModel model = given.read_text_files(serving.job.source, /*usual_temperature=*/1);
    model.name = given.name.value_or(model.name);
    const HttpSettings settings = given.http_settings(serving);
    serve_http(settings, model, service, [&](int port) {
      Report()
          .add("url", fmt::format("http://{}/v1", Endpoint{settings.address.host, port}.text()))
          .add("model", model.name)
          .print(flags.json());
      started();
    });
  });
  return 0;
}

}  // namespace shardwright
