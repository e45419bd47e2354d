#include "cli/layout_flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/log.h"

namespace shardwright {
namespace {

constexpr int64_t kMostLocalRanks = 256;
constexpr int64_t kMostRanks = 1 << 20;

template <typename Enum>
Enum named(const std::string& name, const std::vector<std::string>& names) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

}  // namespace

void LayoutFlags::add_mesh_flags(Flags& flags) {
  flags.section("Layout (changes speed and memory, never the result)");
  const Bounds ranks{1, kMostRanks};
  flags.add_grid("--tp,--tensor-model-parallel-size", tensor, columns, ranks,
                 "Ranks that split each layer; in training, RxC splits each weight both ways");
  flags.add("--pp,--pipeline-model-parallel-size", pipeline, ranks, "Ranks in the pipeline");
  flags.add(
      "--dp,--data-parallel-size", replicas, ranks,
      "Replicas that split each batch (default: 1, or enough to fill the nodes and the layout)");
}

void LayoutFlags::add_expert_flags(Flags& flags) {
  const Bounds ranks{1, kMostRanks};
  flags.add("--ep,--expert-model-parallel-size", experts, ranks,
            "Of a stage's ranks, how many share the experts out");
  flags.add("--etp,--expert-tensor-parallel-size", expert_tensor, ranks,
            "And how many split each expert");
}

void LayoutFlags::add_to(Flags& flags) {
  add_mesh_flags(flags);
  flags.add("--cp,--context-parallel-size", context, {1, kMostRanks},
            "Ranks that split each sequence");
  flags.add("--cp-mode", context_mode, context_mode_names(),
            "Pass keys and values round a ring, or trade tokens for heads");
  add_expert_flags(flags);
  flags.add("--schedule", schedule, schedule_names(), "The pipeline's order of work");
  flags.add("--chunks,--num-virtual-stages-per-pipeline-rank", chunks, {1, 1024},
            "Stages on each rank, for interleaved (default: 2)");
  flags.add("--stages", stages, "A,B,...", {1},
            "The units in each stage (default: stages of equal FLOPs)");
  flags.add("--micro-batch,--micro-batch-size", micro_batch, {1},
            "The most samples that a rank runs at once (default: 2048 tokens; 8192 on a GPU)");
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

Mesh LayoutFlags::mesh(int nodes) const {
  // Capped as it goes, since five flags of a million each would overflow.
  const auto times = [](int64_t one, int64_t other) {
    return std::min(one * other, kMostRanks << 20);
  };
  const int64_t of_stage = times(times(tensor, columns), context);
  const int64_t of_replica = times(of_stage, pipeline);
  const int64_t of_experts = experts * expert_tensor;
  const int64_t for_experts = std::min(of_experts / std::gcd(of_experts, of_stage), kMostRanks + 1);
  const int64_t for_nodes = nodes % of_replica == 0 ? nodes / of_replica : 1;
  const int64_t copies = replicas.value_or(std::lcm(for_nodes, for_experts));
  const int64_t ranks = times(of_replica, copies);
  const std::string given = fmt::format(
      "--tp {}{} --pp {} --dp {}{}", tensor, columns > 1 ? fmt::format("x{}", columns) : "",
      pipeline, copies, context > 1 ? fmt::format(" --cp {}", context) : "");
  if (ranks > std::min(kMostLocalRanks * nodes, kMostRanks)) {
    throw InputError("{} makes {} ranks, but one machine can start at most {}", given, ranks,
                     kMostLocalRanks);
  }
  if (ranks < nodes) {
    throw InputError(
        "{} makes {} ranks, too few for {} nodes or tasks; change the layout, or start fewer",
        given, ranks, nodes);
  }
  if (of_stage * copies % of_experts != 0) {
    throw InputError(
        "--ep {} x --etp {} must divide the {} ranks that {} gives each stage; change "
        "one of them",
        experts, expert_tensor, of_stage * copies, given);
  }
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  return {narrow(tensor),  narrow(copies),  narrow(pipeline),     narrow(context),
          narrow(columns), narrow(experts), narrow(expert_tensor)};
}

void LayoutFlags::check_combination() const {
  if (no_scatter_gather && sequence_parallel) {
    throw InputError(
        "--no-scatter-gather cannot go with --sp, under which a rank has only its share to send; "
        "leave one out");
  }
}

Strategy LayoutFlags::strategy(int nodes) const {
  check_combination();
  const Strategy strategy{.mesh = mesh(nodes),
                          .schedule = schedule,
                          .chunks = chunks,
                          .sequence_parallel = sequence_parallel,
                          .scatter_gather = !no_scatter_gather,
                          .zero = static_cast<int>(zero),
                          .zero_group = zero_group,
                          .recompute = named<Recompute>(recompute, recompute_names()),
                          .bucket_size = bucket_size,
                          .context_mode = named<ContextMode>(context_mode, context_mode_names()),
                          .stage_units = stages};
  choose_schedule(schedule, strategy.mesh.pipeline, strategy.chunks);  // Before any download.
  return strategy;
}

Fixed LayoutFlags::fixed(const Flags& flags) const {
  check_combination();
  if (columns > 1)
    throw InputError("--tp {}x{}: the planner has no costs for a grid; give one number", tensor,
                     columns);
  const auto number = [&](const char* name, int64_t value) {
    return flags.given(name) ? std::optional(static_cast<int>(value)) : std::nullopt;
  };
  Fixed fixed{.tensor = number("--tp", tensor),
              .pipeline = number("--pp", pipeline),
              .data = replicas,
              .context = number("--cp", context),
              .experts = number("--ep", experts),
              .expert_tensor = number("--etp", expert_tensor),
              .chunks = chunks,
              .micro_batch = micro_batch,
              .zero = number("--zero", zero),
              .zero_group = zero_group,
              .scatter_gather = !no_scatter_gather,
              .stage_units = stages};
  if (flags.given("--schedule")) fixed.schedule = schedule;
  if (flags.given("--recompute")) fixed.recompute = named<Recompute>(recompute, recompute_names());
  if (flags.given("--sp")) fixed.sequence_parallel = sequence_parallel;
  if (flags.given("--cp-mode"))
    fixed.context_mode = named<ContextMode>(context_mode, context_mode_names());
  return fixed;
}

void LayoutFlags::adopt(const Candidate& candidate, const Flags& flags) {
  const auto take = [&](const char* name, auto& member, const auto& value) {
    if (!flags.given(name)) member = value;
  };
  const Strategy& chosen = candidate.strategy;
  take("--tp", tensor, chosen.mesh.tensor);
  take("--pp", pipeline, chosen.mesh.pipeline);
  take("--dp", replicas, chosen.mesh.data);
  take("--cp", context, chosen.mesh.context);
  take("--ep", experts, chosen.mesh.experts);
  take("--etp", expert_tensor, chosen.mesh.expert_tensor);
  take("--cp-mode", context_mode, context_mode_names()[static_cast<size_t>(chosen.context_mode)]);
  take("--schedule", schedule, chosen.schedule);
  take("--chunks", chunks, chosen.chunks);
  take("--stages", stages, chosen.stage_units);
  take("--sp", sequence_parallel, chosen.sequence_parallel);
  take("--no-scatter-gather", no_scatter_gather, !chosen.scatter_gather);
  take("--zero", zero, chosen.zero);
  take("--zero-group", zero_group, chosen.zero_group);
  take("--recompute", recompute, name_of(chosen.recompute));
  if (candidate.micro_batch > 0) take("--micro-batch", micro_batch, candidate.micro_batch);
}

void warn_of_idle_flags(const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  const int64_t group = layout.zero_copies(0, mesh.copies()).size();
  const int64_t last_group = layout.zero_copies(mesh.copies() - 1, mesh.copies()).size();
  const bool shares_experts = layout.has_experts && layout.expert_zero_ranks(0).size() > 1;
  if (layout.context_mode != ContextMode::ring && mesh.stripes() == 1) {
    log_warning("--cp-mode changes nothing at --cp 1");
  }
  if (layout.sequence_parallel && mesh.tensor == 1) log_warning("--sp saves nothing at --tp 1");
  if (layout.fp8_communication && mesh.expert_ranks() == 1 &&
      !(layout.sequence_parallel && mesh.tensor > 1)) {
    log_warning("--fp8-communication saves nothing without --ep, or --sp and a --tp above 1");
  }
  if (layout.zero > 0 && group == 1 && !shares_experts) {
    log_warning("--zero saves nothing in groups of one replica");
  }
  if (last_group < group) {
    log_warning(
        "--zero-group {} leaves a last group of {} from --dp {}{}, whose ranks need more memory",
        group, last_group, mesh.data,
        mesh.context > 1 ? fmt::format(" x --cp {}", mesh.context) : "");
  }
}

std::string describe_mesh(const Mesh& mesh) {
  const auto if_used = [](std::string_view before, int ranks) {
    return ranks > 1 ? fmt::format("{}{}", before, ranks) : "";
  };
  return fmt::format("tp {}{} x pp {} x dp {}{}{}{}", mesh.tensor, if_used("x", mesh.columns),
                     mesh.pipeline, mesh.data, if_used(" x cp ", mesh.context),
                     if_used(", ep ", mesh.experts), if_used(", etp ", mesh.expert_tensor));
}

std::string describe_layout(const Layout& layout, int64_t micro_batch) {
  const Mesh& mesh = layout.mesh;
  std::string text = fmt::format("{}, micro-batch {}", describe_mesh(mesh), micro_batch);
  if (mesh.context > 1) {
    text += layout.context_mode == ContextMode::ring ? ", ring attention" : ", Ulysses attention";
  }
  if (layout.stages.size() > 1) {
    std::vector<int64_t> units;
    units.reserve(layout.stages.size());
    for (const Range stage : layout.stages) units.push_back(stage.size());
    text += fmt::format(", {} over stages of {} units", layout.schedule, fmt::join(units, "+"));
  }
  if (layout.sequence_parallel) text += ", sequence parallel";
  if (layout.fp8_communication) text += ", FP8 communication";
  if (layout.zero > 0) {
    text += fmt::format(", ZeRO-{} in groups of {}", layout.zero, layout.zero_ranks(0).size());
    if (layout.has_experts)
      text += fmt::format(" ({} for experts)", layout.expert_zero_ranks(0).size());
  }
  if (layout.recompute != Recompute::none) {
    text += fmt::format(", {} recomputation", name_of(layout.recompute));
  }
  return text;
}

}  // namespace shardwright
