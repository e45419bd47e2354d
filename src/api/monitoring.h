#pragma once

#include <map>
#include <string>

#include "serve/service.h"

// The bodies of the routes that describe the server.
namespace shardwright {

std::string describe_health(const Service::Status& status);
/// Prometheus text. `responses` counts them by HTTP status.
std::string describe_metrics(const Service::Status& status,
                             const std::map<int, int64_t>& responses);
std::string describe_model(const std::string& name, int64_t created, const Service::Status& status);

}  // namespace shardwright
