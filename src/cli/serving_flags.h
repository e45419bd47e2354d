#pragma once

#include "api/request.h"
#include "cli/job_flags.h"
#include "infer/serving_job.h"

namespace shardwright {

/// The flags that `generate` and `serve` share.
struct ServingFlags : ModelFlags {
  LayoutFlags layout;
  std::vector<double> split;
  LaunchFlags launch;
  std::string kernels = "tuned";
  std::string quantize = "none";
  std::string kv_cache = "auto";
  std::optional<int64_t> max_context;
  std::optional<std::string> memory_limit;
  std::optional<int64_t> batch_tokens;

  void add_to(Flags& flags);
  /// Opens the model, checks the layout, and logs both.
  ServingJob make_job(const std::string& command, int64_t sequences) const;
  /// A model with no tokenizer's files works on token ids.
  ServedModel read_text_files(const ModelSource& source, float usual_temperature) const;
};

}  // namespace shardwright
