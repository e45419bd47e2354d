#include "data/token_file.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "data/job_progress.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

constexpr int32_t kLlmCMagic16 = 20240520;
constexpr int32_t kLlmCMagic32 = 20240801;
constexpr int64_t kLlmCHeaderBytes = 1024;
constexpr int64_t kMegatronHeaderBytes = 34;

// Megatron's arrays are misaligned, so values are copied out.
template <typename Value>
Value load(std::string_view bytes, int64_t offset) {
  Value value;
  std::memcpy(&value, bytes.data() + offset, sizeof(Value));
  return value;
}

struct Layout {
  int64_t header_bytes = 0;
  int64_t id_bytes = 0;
  int64_t tokens = 0;
};

[[noreturn]] void refuse_truncated(const fs::path& path) {
  throw InputError("{} is truncated; copy or make it again", path.string());
}

Layout llm_c_layout(const fs::path& path, std::string_view bytes) {
  if (std::ssize(bytes) < kLlmCHeaderBytes) refuse_truncated(path);
  const bool wide = load<int32_t>(bytes, 0) == kLlmCMagic32;
  const int32_t known_version = wide ? 7 : 1;
  if (const auto version = load<int32_t>(bytes, 4); version != known_version) {
    throw InputError("{} is an llm.c file of version {}, but only {} is read; make it again",
                     path.string(), version, known_version);
  }
  return {kLlmCHeaderBytes, wide ? 4 : 2, load<uint32_t>(bytes, 8)};
}

int64_t megatron_id_bytes(const fs::path& path, MegatronType type) {
  switch (type) {
    case MegatronType::uint16:
      return 2;
    case MegatronType::int32:
      return 4;
    case MegatronType::int64:
      return 8;
  }
  throw InputError("{} gives the data type {}; write the ids as uint16, int32 or int64",
                   path.string(), static_cast<int>(type));
}

// An index is the magic, u64 version, u8 type, u64 sequences, u64 document boundaries, and then
// i32 lengths[sequences], i64 byte offsets[sequences] and i64 boundaries[].
Layout megatron_layout(const fs::path& path) {
  const MappedFile file(File::open_to_read(path));
  const std::string_view index = file.bytes();
  if (!kMegatronMagic.starts_with(index.substr(0, kMegatronMagic.size()))) {
    throw InputError("{} is not a Megatron index; make the pair with `shardwright tokenize`",
                     path.string());
  }
  if (std::ssize(index) < kMegatronHeaderBytes) refuse_truncated(path);
  if (const auto version = load<uint64_t>(index, 9); version != kMegatronVersion) {
    throw InputError("{} is a Megatron index of version {}, but only {} is read; make it again",
                     path.string(), version, kMegatronVersion);
  }
  const auto sequences = load<uint64_t>(index, 18);
  const auto boundaries = load<uint64_t>(index, 26);
  const std::string_view arrays = index.substr(kMegatronHeaderBytes);
  if (sequences > arrays.size() / 12 || boundaries > (arrays.size() - 12 * sequences) / 8) {
    refuse_truncated(path);
  }
  Layout layout{.id_bytes = megatron_id_bytes(path, load<MegatronType>(index, 17))};
  for (uint64_t sequence = 0; sequence < sequences; ++sequence) {
    const auto length = load<int32_t>(arrays, 4 * sequence);
    const auto offset = load<int64_t>(arrays, 4 * sequences + 8 * sequence);
    if (length < 0 || offset != layout.tokens * layout.id_bytes) {
      throw InputError("{} is damaged: sequence {} does not follow the one before; make it again",
                       path.string(), sequence);
    }
    layout.tokens += length;
  }
  return layout;
}

}  // namespace

bool has_llm_c_magic(std::string_view contents) {
  if (contents.size() < sizeof(int32_t)) return false;
  const auto magic = load<int32_t>(contents, 0);
  return magic == kLlmCMagic16 || magic == kLlmCMagic32;
}

TokenFile::TokenFile(const DataFile& file, int64_t vocabulary_size)
    : file_(File::open_to_read(file.path)) {
  const bool megatron = file.kind == DataKind::megatron;
  const Layout layout =
      megatron ? megatron_layout(file.index) : llm_c_layout(file.path, file_.bytes());
  ids_ = file_.bytes().substr(layout.header_bytes);
  id_bytes_ = layout.id_bytes;
  if (std::ssize(ids_) != layout.tokens * id_bytes_) {
    throw InputError("{} is {}: it has {} bytes of ids, but {} declares {}; copy or make it again",
                     file.path.string(), size() < layout.tokens ? "truncated" : "too long",
                     ids_.size(), megatron ? file.index.string() : "its header",
                     layout.tokens * id_bytes_);
  }
  check_ids(file.path, vocabulary_size);
}

std::vector<TokenId> TokenFile::read(Range positions) const {
  std::vector<TokenId> ids(positions.size());
  for (int64_t index = 0; index < positions.size(); ++index) {
    ids[index] = static_cast<TokenId>(at(positions.begin + index));
  }
  return ids;
}

int64_t TokenFile::at(int64_t position) const {
  if (id_bytes_ == 2) return load<uint16_t>(ids_, 2 * position);
  if (id_bytes_ == 4) return load<int32_t>(ids_, 4 * position);
  return load<int64_t>(ids_, 8 * position);
}

void TokenFile::check_ids(const fs::path& path, int64_t vocabulary_size) const {
  constexpr int64_t kStride = 1 << 24;
  JobProgress progress("checking " + path.string(), std::ssize(ids_));
  for (int64_t begin = 0, count = size(); begin < count; begin += kStride) {
    const int64_t end = std::min(begin + kStride, count);
    for (int64_t position = begin; position < end; ++position) {
      if (Range{0, vocabulary_size}.contains(at(position))) continue;
      throw InputError(
          "{}: token {} has the id {}, but the model's vocabulary has {} ids; tokenize the data "
          "with this model's tokenizer",
          path.string(), position, at(position), vocabulary_size);
    }
    progress.update(end * id_bytes_);
  }
}

}  // namespace shardwright
