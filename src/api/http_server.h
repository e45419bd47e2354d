#pragma once

#include <functional>
#include <optional>
#include <string>

#include "api/request.h"
#include "launch/net/sockets.h"
#include "serve/service.h"

namespace shardwright {

struct HttpSettings {
  Endpoint address;  ///< Port 0 is any.
  std::optional<std::string> api_key;
  size_t largest_body = 0;
  size_t most_connections = 0;
};

/// Answers the OpenAI API for ever. It calls `listening` with its port first, and throws InputError
/// if it cannot have that. This is the only file that compiles cpp-httplib.
void serve_http(const HttpSettings& settings, const ServedModel& model, Service& service,
                const std::function<void(int port)>& listening);

}  // namespace shardwright
