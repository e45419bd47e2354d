#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/facts.h"
#include "layout/shard.h"

// A checkpoint's table of contents. docs/checkpoints.md describes the format.
namespace shardwright {

/// The files are not what was written. An older checkpoint may still be whole.
struct DamagedCheckpoint : InputError {
  using InputError::InputError;
};

/// A box of one tensor, with an fp32 array for each of the manifest's roles.
struct Piece {
  std::string tensor;
  Box box;  ///< As transformers stores the tensor. A vector is one column.
  std::string file;
  std::vector<uint64_t> checksums;

  /// The array's name in its file, such as "weight/lm_head.weight[0:512,0:768]".
  std::string key(const std::string& role) const;

  auto fields() { return std::tie(tensor, box, file, checksums); }
};

struct FileRecord {
  std::string name;
  int64_t bytes = 0;
  int64_t checked_bytes = 0;  ///< From the start. The rest belongs to pieces.
  uint64_t checksum = 0;

  auto fields() { return std::tie(name, bytes, checked_bytes, checksum); }
};

struct Manifest {
  int64_t step = 0;
  int64_t samples = 0;                   ///< The position in the order of samples.
  std::map<std::string, double> totals;  ///< What the run reports at its end.
  Facts settings;
  std::string dtype;  ///< The safetensors type that the model is exported in.
  std::vector<std::string> roles;
  std::map<std::string, std::vector<int64_t>> shapes;
  std::vector<FileRecord> files;
  std::vector<Piece> pieces;
};

constexpr std::string_view kManifestName = "manifest.json";
constexpr std::string_view kSideFolder = "model";

void write_manifest(const Manifest& manifest, const std::filesystem::path& checkpoint);
/// Throws DamagedCheckpoint, or a plain InputError if it is of a later version.
Manifest read_manifest(const std::filesystem::path& checkpoint);

/// Throws InputError unless the checkpoint has exactly the tensors of `model`.
void check_same_tensors(const Manifest& manifest, const ModelSpec& model,
                        const std::filesystem::path& checkpoint);

}  // namespace shardwright
