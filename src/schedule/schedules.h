#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "schedule/program.h"

namespace shardwright {

/// What `--schedule` accepts.
std::vector<std::string> schedule_names();

/// A named order of work, on a pipeline of a given size.
struct Schedule {
  std::string name = "1f1b";
  int positions = 1;
  int chunks = 1;  ///< The stages that each position holds.
  /// Whether pairs stay pairs. That pays only if their halves have communication of their own to
  /// hide. If not, the forward runs first, and its output travels during the backward.
  bool keeps_pairs = false;

  /// The number of parts into which the model is cut.
  int stages() const;
  /// Ascending. A stage may be at more than one position.
  std::vector<int> stages_at(int position) const;

  /// With its messages, and verified. Any number of microbatches will do.
  Program training_program(int microbatches) const;
  /// The same before its messages are added, which is all that timing it needs.
  Program order_of_work(int microbatches) const;
  /// The forward passes alone, for evaluation.
  Program forward_program(int microbatches) const;
};

/// Throws InputError if the combination cannot work, naming the nearest that do. Without `chunks`,
/// it takes the schedule's usual number.
Schedule choose_schedule(std::string_view name, int positions, std::optional<int> chunks = {},
                         bool keeps_pairs = false);

}  // namespace shardwright
