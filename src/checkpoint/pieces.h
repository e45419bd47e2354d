#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "files/safetensors.h"

// A checkpoint's arrays, a piece at a time. Pieces are small, so nothing holds a whole tensor.
namespace shardwright {

/// Turns a box of the engine's matrix into one of the tensor as it is stored, or back.
Box as_stored(const TensorSpec& tensor, Box box);

/// Cuts a box into runs of rows that are small enough to be pieces.
std::vector<Box> cut_into_pieces(const Box& box);

/// One rank's file, and what the manifest will say of it.
struct ShardListing {
  std::vector<FileRecord> files;
  std::vector<Piece> pieces;

  auto fields() { return std::tie(files, pieces); }
};

class ShardWriter {
 public:
  ShardWriter(const std::filesystem::path& path, std::vector<Piece> pieces,
              std::vector<std::string> roles);

  void write(size_t piece, size_t role, std::span<const float> values);
  /// Returns once all is on the disk.
  ShardListing finish();

 private:
  std::vector<Piece> pieces_;
  std::vector<std::string> roles_;
  StoredTensors arrays_;
};

/// Every call checks the bytes that it uses, and throws DamagedCheckpoint, naming the file.
class CheckpointReader {
 public:
  explicit CheckpointReader(std::filesystem::path checkpoint);

  const Manifest& manifest() const { return manifest_; }
  std::span<const Piece> pieces_of(const std::string& tensor) const;
  std::vector<float> read(const Piece& piece, size_t role);
  void check_side_files() const;

 private:
  void check(const FileRecord& record) const;
  const StoredTensors& open(const std::string& name);

  std::filesystem::path checkpoint_;
  Manifest manifest_;
  std::map<std::string, StoredTensors> open_files_;
};

}  // namespace shardwright
