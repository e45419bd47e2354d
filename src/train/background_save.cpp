#include "train/background_save.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <omp.h>

#include "base/log.h"
#include "base/units.h"
#include "base/wire.h"
#include "files/checksum.h"

namespace shardwright {

BackgroundSave::BackgroundSave(TrainingState& state, const SaveSettings& settings)
    : settings_(settings), rendezvous_(state.engine().generation().rendezvous()) {
  const TrainingSummary summary = state.progress()->summary();
  const Job& job = state.job();
  manifest_ = {summary.reached.steps, summary.reached.samples, summary.totals(),
               settings.run_settings, job.source.stored_type,  state.roles()};
  for (const TensorSpec& tensor : job.source.spec.tensors) {
    manifest_.shapes[tensor.name] = tensor.stored_shape();
  }
  const Roster& roster = state.engine().generation().seat().roster;
  draft_ =
      settings.folder.draft(manifest_.step, fmt::format("{}-{}", roster.job, roster.generation));
  choose_pieces(state);
  stalled_ = steady_seconds() - started_;
  // The writer makes no call to a GPU. The strict transport poisons weights as it gathers them.
  if (job.gpus.count > 0 || job.strict_transport) let_go_of_state();
  writer_ = std::async(std::launch::async, [this] { write(); });
}

// A cell's holders have the same bits, so they take turns.
void BackgroundSave::choose_pieces(const TrainingState& state) {
  for (const Cell& cell : state.engine().parameters().shard().cells) {
    const TensorSpec& tensor = state.job().source.spec.tensors[cell.tensor];
    const Box whole = as_stored(tensor, cell.box);
    uint64_t turn = checksum(tensor.name);
    for (const Box& box : cut_into_pieces(whole)) {
      if (cell.holders[turn++ % cell.holders.size()] != rendezvous_.rank()) continue;
      pieces_.push_back({tensor.name, box});
      for (const at::Tensor& matrix : state.tensors_of(cell)) {
        unwritten_.push_back(part_of(as_stored(tensor, matrix), whole, box));
      }
    }
  }
}

// From the end, so that the writer goes on meanwhile.
void BackgroundSave::let_go_of_state() {
  if (!std::exchange(holds_state_, false)) return;
  const double start = steady_seconds();
  for (size_t index = unwritten_.size(); index-- > 0;) {
    std::unique_lock lock(mutex_);
    const at::Tensor live = unwritten_[index];
    if (!live.defined()) break;
    lock.unlock();
    at::Tensor copy = live.to(at::kCPU, at::kFloat, /*non_blocking=*/false, /*copy=*/true);
    lock.lock();
    if (unwritten_[index].defined()) unwritten_[index] = std::move(copy);
  }
  stalled_ += steady_seconds() - start;
}

bool BackgroundSave::is_done() const {
  return writer_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

SavingTimes BackgroundSave::finish() {
  const Doing doing(rendezvous_.lifeline(), "saving a checkpoint",
                    rendezvous_.rank() == 0 ? Doing::waiting : Doing::working);
  writer_.get();
  return {ended_ - started_, stalled_};
}

void BackgroundSave::write() {
  at::internal::lazy_init_num_threads();
  omp_set_num_threads(1);  // The other cores are training.
  try {
    std::filesystem::create_directories(draft_);
    rendezvous_.offer(draft_.filename(), to_bytes(write_shard()));
    if (rendezvous_.rank() == 0) complete();
  } catch (const GenerationEnded&) {
    throw;
  } catch (const std::exception& error) {
    throw Failure("cannot save step {}: {}", manifest_.step, error.what());
  }
  ended_ = steady_seconds();
}

ShardListing BackgroundSave::write_shard() {
  const size_t roles = manifest_.roles.size();
  ShardWriter shard(draft_ / fmt::format("shard-{:05}.safetensors", rendezvous_.rank()),
                    std::move(pieces_), manifest_.roles);
  std::vector<float> buffer;
  for (size_t index = 0; index < unwritten_.size(); ++index) {
    rendezvous_.check();
    {
      const std::scoped_lock lock(mutex_);
      const at::Tensor source = std::exchange(unwritten_[index], {});
      buffer.resize(source.numel());
      at::from_blob(buffer.data(), source.sizes()).copy_(source);
    }
    shard.write(index / roles, index % roles, buffer);
    rendezvous_.lifeline().note_progress();
  }
  return shard.finish();
}

void BackgroundSave::complete() {
  write_side_files(settings_.side_files, draft_ / kSideFolder);
  for (const auto& [name, contents] : settings_.side_files) {
    manifest_.files.push_back({fmt::format("{}/{}", kSideFolder, name), std::ssize(contents),
                               std::ssize(contents), checksum(contents)});
  }
  for (const std::string& bytes :
       rendezvous_.collect(draft_.filename(), rendezvous_.everyone(), Rendezvous::Readers::one)) {
    const auto [files, pieces] = from_bytes<ShardListing>(bytes);
    manifest_.files.insert(manifest_.files.end(), files.begin(), files.end());
    manifest_.pieces.insert(manifest_.pieces.end(), pieces.begin(), pieces.end());
  }
  write_manifest(manifest_, draft_);
  settings_.folder.publish(draft_, manifest_.step, settings_.kept);
  int64_t bytes = 0;
  for (const FileRecord& file : manifest_.files) bytes += file.bytes;
  log_info("saved {}: {} in {:.2f} s, of which training waited {:.2f} s",
           settings_.folder.of_step(manifest_.step).string(), format_bytes(bytes),
           steady_seconds() - started_, stalled_.load());
}

}  // namespace shardwright
