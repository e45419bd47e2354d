#include "runtime/run_job.h"

#include "base/error.h"
#include "base/units.h"

namespace shardwright {
namespace {

// In training with AdamW, whose two moments are fp32, as the gradient and the kept values are.
int64_t parameter_bytes(const Job& job, const Shard::Buffer& buffer) {
  const int64_t whole = buffer.rows * buffer.columns;
  const int64_t kept = buffer.kept.size() * buffer.columns;
  const int64_t resident = buffer.transient ? 0 : whole;
  const int64_t values =
      job.precision != Precision::fp32 ? 4 * kept + 2 * resident : 4 * std::max(kept, resident);
  return values + 4 * (job.layout.zero >= 2 ? kept : whole) + 8 * kept;
}

[[noreturn]] void explain_out_of_memory(const Job& job, int rank, std::string_view detail) {
  const Layout& layout = job.layout;
  int64_t elements = 0;
  int64_t bytes = 0;
  for (const auto& [id, buffer] : shard_of(job.source.spec, layout, rank).buffers) {
    elements += buffer.rows * buffer.columns;
    bytes += parameter_bytes(job, buffer);
  }
  throw Failure(
      "out of memory. This rank's {} parameters take up to {} in training; to shrink that, raise "
      "--tp or --pp{}{}, or use --optimizer sgd. "
      "The rest is activations, for {} tokens at a time; to shrink those, lower --micro-batch ({}) "
      "or --seq-len ({}), or raise --cp{}{}{}. "
      "The allocator said: {}",
      format_count(elements), format_bytes(bytes),
      job.source.spec.expert_layers > 0 ? " or --ep" : "",
      layout.mesh.copies() > 1 && layout.zero < 3 ? " or --zero" : "",
      job.micro_batch * job.sequence_length, job.micro_batch, job.sequence_length,
      layout.recompute != Recompute::full ? ", or use --recompute full" : "",
      layout.mesh.tensor > 1 && !layout.sequence_parallel ? ", or use --sp" : "",
      layout.schedule == "gpipe" ? ", or use --schedule 1f1b" : "", detail);
}

}  // namespace

std::vector<std::string> run_job(const Job& job, const std::function<std::string(Engine&)>& work,
                                 const Engine::Options& options, const Duties& duties) {
  std::optional<Engine> engine;  // Each rank has its own, after the fork.
  const auto be_rank = [&](const RankSeat& seat) {
    std::string report;
    try {
      with_plain_errors([&] {
        if (engine) {
          engine->join(seat);
        } else {
          engine.emplace(job, seat, options);
        }
        report = work(*engine);
        engine->generation().leave();
      });
    } catch (const OutOfMemory& error) {
      explain_out_of_memory(job, seat.rank, error.what());
    }
    return report;
  };
  Launch launch = job.launch;
  launch.ranks = job.layout.mesh.ranks();
  return run_ranks(launch, be_rank, duties);
}

}  // namespace shardwright
