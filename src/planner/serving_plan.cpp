#include "planner/serving_plan.h"

#include <cmath>

#include "planner/kernel_times.h"
#include "planner/stage_map.h"

namespace shardwright {
namespace {

constexpr double kShareOfMemory = 0.9;  // What `serve` takes.
constexpr double kReadEfficiency =
    0.75;  // Of the memory's bandwidth, in kernels that read weights.
constexpr double kKernelsInUnit = 5;
constexpr double kGpuKernelSeconds = 3e-6;
constexpr int kMostServingRanks = 4096;

class ServingModel {
 public:
  ServingModel(const ServingProblem& problem, const Mesh& mesh)
      : problem_(problem),
        shape_(problem.shape),
        mesh_(mesh),
        times_(problem.cluster, problem.software,
               problem.cluster.is_cpu ? Precision::fp32 : Precision::bf16),
        links_(problem.cluster, problem.software, mesh.ranks()) {}

  double weight_bytes(UnitKind kind) const {
    const bool is_table = kind == UnitKind::embedding || kind == UnitKind::head;
    if (kind == UnitKind::head && shape_.is_tied && mesh_.pipeline == 1) return 0;
    const double experts = kind == UnitKind::experts ? own_experts() * expert_elements() : 0;
    return (dense_elements(kind) + experts) *
           (is_table ? problem_.table_bits : problem_.weight_bits) / 8;
  }

  // For each token. A latent cache is the same for all heads, so tensor ranks each have all of it.
  double cache_bytes(UnitKind kind) const {
    if (!is_attention(kind)) return 0;
    return problem_.cache_bytes * (shape_.latent
                                       ? shape_.latent->kv_rank + shape_.latent->rotary_size
                                       : 2 * shape_.kv_heads_at(mesh_.tensor) * shape_.head_size);
  }

  double working_bytes() const {
    const int64_t widest =
        std::max(2 * shape_.neurons / mesh_.tensor,
                 shape_.chosen * divide_up(mesh_.expert_ranks(), mesh_.tensor) * shape_.hidden);
    return 4.0 * problem_.batch_tokens * (6 * shape_.hidden + 3 * widest) +
           1e9 * (problem_.cluster.is_cpu ? problem_.cluster.process_gb : 1);
  }

  // One step through every stage: `rows` tokens of `sequences`, each of which sees `keys`.
  double step_seconds(double rows, double sequences, double keys) const {
    double seconds = (mesh_.pipeline - 1) *
                     links_.send({mesh_.pipeline, mesh_.stage_ranks()}, rows * 4 * shape_.hidden);
    std::array<int, kUnitKinds> counts{};
    for (const UnitKind kind : shape_.units) ++counts[static_cast<size_t>(kind)];
    for (size_t index = 0; index < kUnitKinds; ++index) {
      if (counts[index] > 0)
        seconds +=
            counts[index] * unit_seconds(static_cast<UnitKind>(index), rows, sequences, keys);
    }
    return seconds;
  }

 private:
  double dense_elements(UnitKind kind) const {
    return elements_of(shape_.matrices(kind, mesh_.tensor));
  }
  double expert_elements() const {
    return elements_of(shape_.expert_matrices(mesh_.expert_tensor));
  }
  double own_experts() const {
    return static_cast<double>(divide_up(shape_.experts, mesh_.experts));
  }

  double roofline(double flops, double efficiency, double bytes) const {
    return std::hypot(flops / (efficiency * times_.plain_rate()),
                      bytes / (kReadEfficiency * 1e9 * problem_.cluster.memory_gb_per_s));
  }

  double unit_seconds(UnitKind kind, double rows, double sequences, double keys) const {
    const Software& software = problem_.software;
    const double hidden_bytes = 4.0 * shape_.hidden;  // Activations are fp32.
    double seconds =
        kKernelsInUnit * kGpuKernelSeconds + links_.all_reduce({mesh_.tensor}, rows * hidden_bytes);
    if (kind == UnitKind::embedding) return seconds;
    const bool is_head = kind == UnitKind::head;
    seconds += roofline(
        2 * (is_head ? sequences : rows) * dense_elements(kind), software.product_efficiency,
        dense_elements(kind) * (is_head ? problem_.table_bits : problem_.weight_bits) / 8);
    if (is_attention(kind)) {
      const double seen =
          kind == UnitKind::window_attention ? std::min<double>(keys, shape_.window) : keys;
      seconds += roofline(2 * rows * seen * shape_.heads_at(mesh_.tensor) *
                              (shape_.head_size + shape_.value_size()),
                          software.attention_efficiency, sequences * seen * cache_bytes(kind));
    }
    if (kind != UnitKind::experts) return seconds;
    // Only the experts that some token of the group chose are read.
    const double of_group = std::max(1.0, rows * mesh_.expert_ranks() / mesh_.tensor);
    const double share = own_experts() / shape_.experts;
    const double read =
        own_experts() * (1 - std::pow(1 - 1.0 * shape_.chosen / shape_.experts, of_group));
    const double routed = of_group * (1 - std::pow(1 - share, shape_.chosen));
    return seconds + 2 * links_.all_to_all({mesh_.expert_ranks()}, routed * hidden_bytes) +
           roofline(2 * of_group * shape_.chosen * share * expert_elements(),
                    software.expert_efficiency,
                    std::max(read, 1.0) * expert_elements() * problem_.weight_bits / 8);
  }

  const ServingProblem& problem_;
  const Shape& shape_;
  const Mesh& mesh_;
  KernelTimes times_;
  Links links_;
};

}  // namespace

ServingEstimate estimate_serving(const ServingProblem& problem, const Mesh& mesh) {
  const ServingModel model(problem, mesh);
  const Problem cut{problem.shape, problem.cluster, problem.software, mesh.ranks(),
                    std::min<int64_t>(problem.context, 1024)};
  ServingEstimate result{.mesh = mesh, .cache_tokens = INFINITY};
  const std::optional<StageMap> map = usual_stage_map(cut, choose_schedule("1f1b", mesh.pipeline));
  if (!map) return {.mesh = mesh};
  for (const auto& counts : map->counts) {
    double weights = 0;
    double each_token = 0;
    for (size_t kind = 0; kind < kUnitKinds; ++kind) {
      if (counts[kind] == 0) continue;
      weights += counts[kind] * model.weight_bytes(static_cast<UnitKind>(kind));
      each_token += counts[kind] * model.cache_bytes(static_cast<UnitKind>(kind));
    }
    const double room =
        kShareOfMemory * problem.cluster.memory_bytes() - weights - model.working_bytes();
    result.weight_bytes = std::max(result.weight_bytes, weights);
    result.cache_tokens =
        std::min(result.cache_tokens, room <= 0 ? 0 : std::floor(room / each_token));
  }
  const double length = problem.context / 2.0;
  result.sequences =
      std::clamp<double>(std::floor(result.cache_tokens / length), 1, problem.sequences);
  // Each stage works on its own share of the sequences, or its own chunk of a prompt.
  const double together = std::ceil(result.sequences / mesh.pipeline);
  result.decode_alone = 1 / model.step_seconds(1, 1, length);
  result.decode_each = 1 / model.step_seconds(together, together, length);
  result.decode_total = result.decode_each * result.sequences * mesh.data;
  const double chunk = std::min<double>(problem.batch_tokens, length);
  result.prefill_total =
      chunk * mesh.pipeline * mesh.data / model.step_seconds(chunk, 1, length / 2);
  return result;
}

std::vector<ServingEstimate> plan_serving(const ServingProblem& problem, int ranks,
                                          const Fixed& fixed) {
  std::vector<ServingEstimate> all;
  for (const Mesh& mesh : meshes_for(problem.shape, ranks, fixed, /*context=*/1)) {
    if (mesh.pipeline <= std::ssize(problem.shape.units))
      all.push_back(estimate_serving(problem, mesh));
  }
  std::ranges::stable_sort(all, std::greater(), [&](const ServingEstimate& each) {
    return each.fits(problem) ? std::tuple(true, each.decode_total, 0.0)
                              : std::tuple(false, each.cache_tokens, -each.weight_bytes);
  });
  return all;
}

std::optional<int> fewest_serving_ranks(const ServingProblem& problem, const Fixed& fixed) {
  const auto node = static_cast<int>(problem.cluster.node_gpus);
  const double least =
      problem.shape.parameters() * problem.weight_bits / 8 / problem.cluster.memory_bytes();
  for (int ranks = 1; ranks <= kMostServingRanks;
       ranks += ranks < node ? 1 : node * (1 + ranks / node / 32)) {
    if (ranks < least) continue;
    const std::vector<ServingEstimate> all = plan_serving(problem, ranks, fixed);
    if (!all.empty() && all.front().fits(problem)) return ranks;
  }
  return std::nullopt;
}

}  // namespace shardwright
