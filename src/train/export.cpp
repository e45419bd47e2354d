#include "train/export.h"

#include <ATen/ops/from_blob.h>

#include "checkpoint/checkpoint_folder.h"
#include "launch/job_folder.h"
#include "launch/net/token.h"
#include "model/output_folder.h"
#include "runtime/box_io.h"
#include "train/training_state.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

fs::path find_checkpoint(const fs::path& from) {
  if (fs::exists(from / kManifestName) || fs::exists(from / kSideFolder / "config.json"))
    return from;
  const fs::path whole = fs::weakly_canonical(fs::absolute(from));
  const CheckpointFolder checkpoints(whole.filename() == "checkpoints" ? whole.parent_path()
                                                                       : from);
  if (const auto steps = checkpoints.steps(); !steps.empty()) return checkpoints.of_step(steps[0]);
  throw InputError("{} is no checkpoint, and holds none; name one like OUT/checkpoints/step-{:08}",
                   from.string(), 100);
}

// The optimizer's state is read too: a checkpoint that exports is whole.
void copy_weights(CheckpointReader& reader, const ModelSpec& model, const TensorFiles& files) {
  for (size_t index = 0; index < model.tensors.size(); ++index) {
    const TensorSpec& tensor = model.tensors[index];
    for (const Piece& piece : reader.pieces_of(tensor.name)) {
      for (size_t role = 1; role < reader.manifest().roles.size(); ++role) reader.read(piece, role);
      std::vector<float> values = reader.read(piece, 0);
      const at::Tensor stored =
          at::from_blob(values.data(), {piece.box.rows.size(), piece.box.columns.size()});
      write_box(files[index], tensor, as_stored(tensor, piece.box), as_stored(tensor, stored));
    }
  }
  sync_tensors(files);
}

}  // namespace

int64_t export_model(const fs::path& from, const fs::path& out, bool overwrite) {
  const fs::path checkpoint = find_checkpoint(from);
  CheckpointReader reader(checkpoint);
  reader.check_side_files();
  ModelSource source = open_model(checkpoint / kSideFolder / "config.json");
  source.stored_type = reader.manifest().dtype;
  check_same_tensors(reader.manifest(), source.spec, checkpoint);

  const JobFolder folder(out, random_name(16));
  folder.remove_mark();
  folder.lock();
  if (!overwrite) refuse_existing_model(out);
  check_room(out, source);
  const fs::path staging = staging_area(out);
  try {
    fs::remove_all(staging);
    stage_model(source, read_side_files(source), staging);
    copy_weights(reader, source.spec, open_staged_tensors(source.spec, staging));
  } catch (...) {
    fs::remove_all(staging);
    throw;
  }
  const DeferSignals deferred;
  commit_model(staging, out);
  fs::remove_all(staging);
  return reader.manifest().step;
}

}  // namespace shardwright
