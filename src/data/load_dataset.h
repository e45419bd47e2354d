#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "data/dataset.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace shardwright {

/// What to do with a prompt and completion, or a conversation, longer than the sequence length.
enum class Overlong { error, drop, truncate };

/// The model's text tools. Each is asked for only when a file needs it, and throws InputError if
/// the model has none, so token files train a model that has no tokenizer.
struct TextTools {
  std::function<Tokenizer()> tokenizer;
  std::function<ChatTemplate()> chat_template;
};

struct DataOptions {
  int64_t sequence_length = 0;
  int64_t vocabulary_size = 0;  ///< The model's. A token id at or past it is refused.
  Overlong overlong = Overlong::error;
  double validation_fraction = 0;  ///< The share of the data to hold out.
  uint64_t seed = 0;
};

struct DataSplit {
  std::shared_ptr<const Dataset> training;
  std::shared_ptr<const Dataset> validation;  ///< Null if nothing is held out.
};

/// Reads, checks and tokenizes the files, which may be of different kinds. Every fault in them is
/// found here, so `Dataset::sample` does not fail. Neither dataset is empty.
DataSplit load_dataset(const std::vector<std::filesystem::path>& files, const TextTools& tools,
                       const DataOptions& options);

}  // namespace shardwright
