#include "train/trace_file.h"

#include <fmt/ranges.h>

#include <array>

#include "base/error.h"
#include "base/log.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 3> kCategories = {"compute", "communication", "idle"};
constexpr std::string_view kOpening = R"({"displayTimeUnit": "ms", "traceEvents": [)";
constexpr std::string_view kClosing = "\n]}\n";
// Most polls find nothing to do, and would swamp the file.
constexpr double kShortestWaitShown = 20e-6;

std::string describe_spans(int rank, int64_t step, std::span<const Span> spans, double origin) {
  std::string text;
  for (const auto& [activity, name, start, end] : spans) {
    if (activity != Activity::compute && end - start < kShortestWaitShown) continue;
    text += fmt::format(
        ",\n"
        R"({{"ph": "X", "name": "{}", "cat": "{}", "pid": {}, "tid": {}, )"
        R"("ts": {:.3f}, "dur": {:.3f}, "args": {{"step": {}}}}})",
        name, kCategories[static_cast<size_t>(activity)], rank, rank, (start - origin) * 1e6,
        (end - start) * 1e6, step);
  }
  return text;
}

// A full disk should cost the trace, not the training.
void append(const fs::path& path, std::string text) {
  text += kClosing;
  try {
    if (!File::open_to_read(path).starts_like(kOpening)) throw Failure("it has been replaced");
    const File file = File::open_to_write(path);
    file.write_at(file.size() - std::ssize(kClosing), text.data(), std::ssize(text));
  } catch (const std::runtime_error& error) {
    log_warning("the trace is cut short: {}", error.what());
  }
}

}  // namespace

void start_trace(const fs::path& path, Mesh mesh) {
  const File file = File::open_to_replace(path, kOpening);
  std::string text(kOpening);
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const Coordinates at = mesh.coordinates(rank);
    const std::string stripe =
        mesh.stripes() > 1 ? fmt::format(", stripe {}", mesh.stripe(at)) : "";
    text += fmt::format(R"({}{{"ph": "M", "name": "process_name", "pid": {}, "tid": {}, )"
                        R"x("args": {{"name": "rank {} (pp {}, dp {}, tp {}{})"}}}})x",
                        rank == 0 ? "\n" : ",\n", rank, rank, rank, at.pipeline, at.data, at.tensor,
                        stripe);
  }
  text += kClosing;
  file.write_at(0, text.data(), std::ssize(text));
}

void add_to_trace(const fs::path& path, const Generation& generation, int64_t step,
                  std::span<const Span> spans) {
  const Rendezvous& rendezvous = generation.rendezvous();
  const std::string topic = fmt::format("trace/{}", step);
  const double origin = steady_seconds() - (wall_seconds() - generation.seat().roster.started);
  rendezvous.offer(topic, describe_spans(rendezvous.rank(), step, spans, origin));
  if (rendezvous.rank() != 0) return;
  const Doing doing(rendezvous.lifeline(), "tracing", Doing::waiting);
  const auto parts = rendezvous.collect(topic, rendezvous.everyone(), Rendezvous::Readers::one);
  append(path, fmt::to_string(fmt::join(parts, "")));
}

}  // namespace shardwright
