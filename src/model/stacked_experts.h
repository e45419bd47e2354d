#pragma once

#include "files/safetensors.h"
#include "model/model_spec.h"

namespace shardwright {

/// transformers 5 holds a layer's experts in two 3-D tensors under "mlp", and some files keep them
/// so. This replaces each such tensor by views of its parts, under the names that `model` has.
void unstack_experts(const ModelSpec& model, StoredTensors& stored);

}  // namespace shardwright
