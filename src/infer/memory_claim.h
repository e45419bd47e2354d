#pragma once

#include <map>

#include "infer/serving_job.h"
#include "runtime/device.h"

namespace shardwright {

/// For each attention unit of a rank, by its first weight, the shape of one page of its cache.
std::map<WeightId, std::vector<int64_t>> page_shapes(const Job& job, int rank);

/// Ranks compare what they need with what there is, before any of them loads, and rank 0 prints the
/// result. Throws InputError if the model does not fit.
Capacity agree_on_capacity(const ServingJob& serving, const RankSeat& seat,
                           const RankDevice& device);

}  // namespace shardwright
