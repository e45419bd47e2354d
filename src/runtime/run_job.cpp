#include "runtime/run_job.h"

#include "base/error.h"
#include "base/units.h"

namespace shardwright {
namespace {

[[noreturn]] void explain_out_of_memory(const Job& job, int rank, std::string_view detail) {
  int64_t elements = 0;
  for (const auto& [id, shape] : shard_of(job.source.spec, job.layout, rank).buffers) {
    elements += shape.rows * shape.columns;
  }
  // Values, gradient and two moments in fp32, and under bf16 a working copy.
  const int64_t bytes_each = job.precision == Precision::bf16 ? 18 : 16;
  throw Failure(
      "out of memory. This rank's {} parameters take up to {} in training; to shrink that, raise "
      "--tp or --pp, or use --optimizer sgd. "
      "The rest is activations, for {} tokens at a time; to shrink those, lower --micro-batch ({}) "
      "or --seq-len ({}){}. "
      "The allocator said: {}",
      format_count(elements), format_bytes(elements * bytes_each),
      job.micro_batch * job.sequence_length, job.micro_batch, job.sequence_length,
      job.layout.schedule == "gpipe" ? ", or use --schedule 1f1b" : "", detail);
}

}  // namespace

std::vector<std::string> run_job(const Job& job, const std::function<std::string(Engine&)>& work,
                                 const std::function<void(const std::vector<pid_t>&)>& on_started) {
  const auto be_rank = [&](const RankSeat& seat) -> std::string {
    try {
      Engine engine(job, seat);
      std::string report = work(engine);
      engine.generation().leave();
      return report;
    } catch (const c10::OutOfMemoryError& error) {
      explain_out_of_memory(job, seat.rank, error.what_without_backtrace());
    } catch (const OutOfMemory& error) {
      explain_out_of_memory(job, seat.rank, error.what());
    } catch (const c10::Error& error) {
      throw Failure("{}", error.what_without_backtrace());
    }
  };
  return run_ranks(job.layout.mesh.ranks(), job.threads, be_rank, on_started);
}

}  // namespace shardwright
