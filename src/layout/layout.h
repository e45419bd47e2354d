#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "layout/mesh.h"
#include "model/model_spec.h"

namespace shardwright {

/// How a model is split. It changes speed and memory, never the result.
struct Layout {
  Mesh mesh;
  std::vector<Range> stages;  ///< The units of each pipeline stage.
  std::string schedule;
};

/// Balances the stages for sequences of the given length. Throws InputError, naming the flag, if
/// some rank would have nothing to hold.
Layout make_layout(const ModelSpec& model, Mesh mesh, std::string schedule,
                   int64_t sequence_length);

/// Cuts `costs` into `parts` runs, none empty, so that the dearest run is as cheap as possible.
std::vector<Range> balance(std::span<const double> costs, int parts);

}  // namespace shardwright
