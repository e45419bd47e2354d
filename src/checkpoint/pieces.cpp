#include "checkpoint/pieces.h"

#include <algorithm>

#include "files/checksum.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kElementsInAPiece = 1 << 22;
constexpr size_t kMostOpenFiles = 64;

uint64_t checksum_of_start(const File& file, int64_t bytes) {
  std::string start(bytes, '\0');
  file.read_at(0, start.data(), bytes);
  return checksum(start);
}

}  // namespace

Box as_stored(const TensorSpec& tensor, Box box) {
  return tensor.form == TensorSpec::Form::transposed ? Box{box.columns, box.rows} : box;
}

std::vector<Box> cut_into_pieces(const Box& box) {
  const int64_t rows = divide_up(kElementsInAPiece, box.columns.size());
  std::vector<Box> pieces;
  for (int64_t row = box.rows.begin; row < box.rows.end; row += rows) {
    pieces.push_back({Range{row, row + rows}.within(box.rows), box.columns});
  }
  return pieces;
}

ShardWriter::ShardWriter(const fs::path& path, std::vector<Piece> pieces,
                         std::vector<std::string> roles)
    : pieces_(std::move(pieces)), roles_(std::move(roles)) {
  std::vector<TensorEntry> entries;
  for (Piece& piece : pieces_) {
    piece.file = path.filename();
    piece.checksums.resize(roles_.size());
    for (const std::string& role : roles_) {
      entries.push_back(
          {piece.key(role), "F32", {piece.box.rows.size(), piece.box.columns.size()}});
    }
  }
  if (!entries.empty()) arrays_ = create_safetensors(File::open_to_write(path), entries);
}

void ShardWriter::write(size_t piece, size_t role, std::span<const float> values) {
  const StoredTensor& array = arrays_.at(pieces_[piece].key(roles_[role]));
  pieces_[piece].checksums[role] = checksum(values);
  array.file->write_at(array.offset, values.data(), static_cast<int64_t>(values.size_bytes()));
}

ShardListing ShardWriter::finish() {
  if (pieces_.empty()) return {};
  const StoredTensor& first = arrays_.at(pieces_.front().key(roles_.front()));
  const File& file = *first.file;
  file.sync();
  return {
      {{pieces_.front().file, file.size(), first.offset, checksum_of_start(file, first.offset)}},
      std::move(pieces_)};
}

CheckpointReader::CheckpointReader(fs::path checkpoint)
    : checkpoint_(std::move(checkpoint)), manifest_(read_manifest(checkpoint_)) {
  std::ranges::stable_sort(manifest_.pieces, {}, &Piece::tensor);
  for (const auto& [name, shape] : manifest_.shapes) {
    const Box whole{{0, shape.at(0)}, {0, shape.size() > 1 ? shape[1] : 1}};
    int64_t covered = 0;
    for (const Piece& piece : pieces_of(name)) {
      if (whole.contains(piece.box)) covered += piece.box.elements();
    }
    if (covered == whole.elements()) continue;
    throw DamagedCheckpoint("{} does not list all of {}", (checkpoint_ / kManifestName).string(),
                            name);
  }
}

std::span<const Piece> CheckpointReader::pieces_of(const std::string& tensor) const {
  return std::ranges::equal_range(manifest_.pieces, tensor, {}, &Piece::tensor);
}

void CheckpointReader::check(const FileRecord& record) const {
  const fs::path path = checkpoint_ / record.name;
  if (!fs::exists(path)) throw DamagedCheckpoint("{} is missing", path.string());
  const File file = File::open_to_read(path);
  if (file.size() != record.bytes) {
    throw DamagedCheckpoint("{} is {}: it has {} bytes, not {}", path.string(),
                            file.size() < record.bytes ? "truncated" : "damaged", file.size(),
                            record.bytes);
  }
  if (checksum_of_start(file, record.checked_bytes) != record.checksum) {
    throw DamagedCheckpoint("{} is damaged: its checksum does not match", path.string());
  }
}

void CheckpointReader::check_side_files() const {
  for (const FileRecord& record : manifest_.files) {
    if (record.checked_bytes == record.bytes) check(record);
  }
}

const StoredTensors& CheckpointReader::open(const std::string& name) {
  if (const auto found = open_files_.find(name); found != open_files_.end()) return found->second;
  const auto record = std::ranges::find(manifest_.files, name, &FileRecord::name);
  if (record == manifest_.files.end()) {
    throw DamagedCheckpoint("{} does not list {}", (checkpoint_ / kManifestName).string(), name);
  }
  check(*record);
  if (open_files_.size() == kMostOpenFiles) open_files_.clear();
  return open_files_[name] = open_safetensors(checkpoint_ / name);
}

std::vector<float> CheckpointReader::read(const Piece& piece, size_t role) {
  const std::string key = piece.key(manifest_.roles.at(role));
  const StoredTensor& array = open(piece.file).at(key);
  std::vector<float> values(piece.box.elements());
  array.file->read_at(array.offset, values.data(), std::ssize(values) * int64_t{sizeof(float)});
  if (checksum<float>(values) == piece.checksums.at(role)) return values;
  throw DamagedCheckpoint("{} is damaged: the checksum of {} does not match",
                          array.file->path().string(), key);
}

}  // namespace shardwright
