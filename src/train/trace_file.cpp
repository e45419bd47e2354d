#include "train/trace_file.h"

#include <array>

#include "base/error.h"
#include "base/log.h"

namespace shardwright {
namespace {

constexpr std::array<std::string_view, 3> kCategories = {"compute", "communication", "idle"};
constexpr std::string_view kOpening = R"({"displayTimeUnit": "ms", "traceEvents": [)";
// Most polls find nothing to do, and would swamp the file.
constexpr double kShortestWaitShown = 20e-6;

}  // namespace

TraceFile::TraceFile(const std::filesystem::path& path, Mesh mesh)
    : file_(File::open_to_append(path, kOpening)) {
  std::string text(kOpening);
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const Coordinates at = mesh.coordinates(rank);
    text +=
        fmt::format(R"({}{{"ph": "M", "name": "process_name", "pid": {}, "tid": {}, )"
                    R"x("args": {{"name": "rank {} (pp {}, dp {}, tp {})"}}}})x",
                    rank == 0 ? "\n" : ",\n", rank, rank, rank, at.pipeline, at.data, at.tensor);
  }
  file_.append(text);
}

TraceFile::~TraceFile() { write_or_give_up("\n]}\n"); }

// A full disk should cost the trace, not the training.
void TraceFile::write_or_give_up(std::string_view text) {
  try {
    if (!failed_) file_.append(text);
  } catch (const Failure& failure) {
    failed_ = true;
    log_warning("the trace is cut short: {}", failure.what());
  }
}

void TraceFile::append(int rank, int64_t step, std::span<const Span> spans) {
  std::string text;
  for (const auto& [activity, name, start, end] : spans) {
    if (activity != Activity::compute && end - start < kShortestWaitShown) continue;
    text += fmt::format(
        ",\n"
        R"({{"ph": "X", "name": "{}", "cat": "{}", "pid": {}, "tid": {}, )"
        R"("ts": {:.3f}, "dur": {:.3f}, "args": {{"step": {}}}}})",
        name, kCategories[static_cast<size_t>(activity)], rank, rank, (start - origin_) * 1e6,
        (end - start) * 1e6, step);
  }
  write_or_give_up(text);
}

}  // namespace shardwright
