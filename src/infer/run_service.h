#pragma once

#include <functional>

#include "infer/serving_job.h"
#include "serve/service.h"

namespace shardwright {

/// What uses the model, on node 0, in a process of its own. It calls `started` once nothing that a
/// user got wrong can stop it, and the ranks start only then.
using Client = std::function<void(Service& service, const std::function<void()>& started)>;

enum class OnLoss { stop, start_again };

/// Runs this machine's ranks until `client` returns.
void run_service(const ServingJob& serving, OnLoss on_loss, const Client& client);

}  // namespace shardwright
