#pragma once

#include <filesystem>
#include <span>

#include "comm/generation.h"
#include "layout/mesh.h"

// Every rank's timeline in one file, in the Trace Event Format that Perfetto opens. The file is
// whole after every step.
namespace shardwright {

/// So that a slip of the hand loses nothing, it throws InputError if `path` holds anything but a
/// trace.
void start_trace(const std::filesystem::path& path, Mesh mesh);

/// Every rank calls it, and rank 0 writes. Machines' times agree as well as their clocks do.
void add_to_trace(const std::filesystem::path& path, const Generation& generation, int64_t step,
                  std::span<const Span> spans);

}  // namespace shardwright
