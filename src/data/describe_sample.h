#pragma once

#include <optional>
#include <string>

#include "data/dataset.h"
#include "text/tokenizer.h"

namespace shardwright {

/// What the model sees, for a person to read: each document's text (its ids, with no tokenizer), in
/// runs labelled "context" or "trained". A document's last target is shown, though it is no input.
/// Every line ends in a newline.
std::string describe_sample(const Sample& sample, const std::optional<Tokenizer>& tokenizer,
                            bool colour);

}  // namespace shardwright
