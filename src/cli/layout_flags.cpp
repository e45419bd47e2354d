#include "cli/layout_flags.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace shardwright {
namespace {

constexpr int64_t kMostLocalRanks = 256;
constexpr int64_t kMostRanks = 1 << 20;

// In the order of the enum.
std::vector<std::string> recompute_names() { return {"none", "selective", "full"}; }

}  // namespace

void LayoutFlags::add_mesh_flags(Flags& flags) {
  flags.section("Layout (changes speed and memory, never the result)");
  const Bounds ranks{1, kMostRanks};
  flags.add("--tp,--tensor-model-parallel-size", tensor, ranks, "Ranks that split each layer");
  flags.add("--pp,--pipeline-model-parallel-size", pipeline, ranks, "Ranks in the pipeline");
  flags.add("--dp,--data-parallel-size", replicas, ranks,
            "Replicas that split each batch (default: 1, or enough to use every node)");
}

void LayoutFlags::add_to(Flags& flags) {
  add_mesh_flags(flags);
  flags.add("--schedule", schedule, schedule_names(), "The pipeline's order of work");
  flags.add("--chunks,--num-virtual-stages-per-pipeline-rank", chunks, {1, 1024},
            "Stages on each rank, for interleaved (default: 2)");
  flags.add("--sp,--sequence-parallel", sequence_parallel,
            "Tensor ranks also split norms, dropout and residuals, by token");
  flags.add("--no-scatter-gather,--no-scatter-gather-tensors-in-pipeline", no_scatter_gather,
            "Each tensor rank sends the whole activation to the next stage, not its share");
  flags.add("--zero", zero, {0, 3},
            "Replicas share out the optimizer's state (1), gradients too (2), and weights too (3)");
  flags.add("--zero-group", zero_group, {1, kMostRanks},
            "Replicas that share one copy (default: all)");
  flags.add("--recompute,--recompute-granularity", recompute, recompute_names(),
            "What backward computes again: attention, or everything");
  flags.add("--bucket-size,--ddp-bucket-size", bucket_size, {1, 1e12},
            "Parameters whose gradients are summed together, behind the rest of backward");
}

Strategy LayoutFlags::strategy(int nodes) const {
  const int64_t copies =
      replicas.value_or(nodes % (tensor * pipeline) == 0 ? nodes / (tensor * pipeline) : 1);
  const int64_t ranks = tensor * copies * pipeline;
  if (ranks > std::min(kMostLocalRanks * nodes, kMostRanks)) {
    throw InputError("--tp {} --pp {} --dp {} makes {} ranks, but one machine can start at most {}",
                     tensor, pipeline, copies, ranks, kMostLocalRanks);
  }
  if (ranks < nodes) {
    throw InputError(
        "--tp {} --pp {} --dp {} makes {} ranks, too few for {} nodes or tasks; change the layout, "
        "or start fewer",
        tensor, pipeline, copies, ranks, nodes);
  }
  if (no_scatter_gather && sequence_parallel) {
    throw InputError(
        "--no-scatter-gather cannot go with --sp, under which a rank has only its share to send; "
        "leave one out");
  }
  const std::vector<std::string> names = recompute_names();
  const Strategy strategy{
      .mesh = {static_cast<int>(tensor), static_cast<int>(copies), static_cast<int>(pipeline)},
      .schedule = schedule,
      .chunks = chunks,
      .sequence_parallel = sequence_parallel,
      .scatter_gather = !no_scatter_gather,
      .zero = static_cast<int>(zero),
      .zero_group = zero_group,
      .recompute = static_cast<Recompute>(std::ranges::find(names, recompute) - names.begin()),
      .bucket_size = bucket_size};
  choose_schedule(schedule, strategy.mesh.pipeline, strategy.chunks);  // Before any download.
  return strategy;
}

void warn_of_idle_flags(const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  const int64_t group = layout.zero_replicas(0).size();
  const int64_t last_group = layout.zero_replicas(mesh.data - 1).size();
  if (layout.sequence_parallel && mesh.tensor == 1) log_warning("--sp saves nothing at --tp 1");
  if (layout.fp8_communication && !(layout.sequence_parallel && mesh.tensor > 1)) {
    log_warning("--fp8-communication saves nothing without --sp and a --tp above 1");
  }
  if (layout.zero > 0 && group == 1) log_warning("--zero saves nothing in groups of one replica");
  if (last_group < group) {
    log_warning(
        "--zero-group {} leaves a last group of {} from --dp {}, whose ranks need more memory",
        group, last_group, mesh.data);
  }
}

std::string describe_layout(const Layout& layout, int64_t micro_batch) {
  const Mesh& mesh = layout.mesh;
  std::string text = fmt::format("tp {} x pp {} x dp {}, micro-batch {}", mesh.tensor,
                                 mesh.pipeline, mesh.data, micro_batch);
  if (layout.stages.size() > 1) {
    std::vector<int64_t> units;
    units.reserve(layout.stages.size());
    for (const Range stage : layout.stages) units.push_back(stage.size());
    text += fmt::format(", {} over stages of {} units", layout.schedule, fmt::join(units, "+"));
  }
  if (layout.sequence_parallel) text += ", sequence parallel";
  if (layout.fp8_communication) text += ", FP8 communication";
  if (layout.zero > 0) {
    text += fmt::format(", ZeRO-{} in groups of {}", layout.zero, layout.zero_replicas(0).size());
  }
  if (layout.recompute != Recompute::none) {
    text +=
        fmt::format(", {} recomputation", recompute_names()[static_cast<size_t>(layout.recompute)]);
  }
  return text;
}

}  // namespace shardwright
