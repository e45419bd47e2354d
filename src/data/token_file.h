#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "data/data_file.h"
#include "files/file.h"
#include "text/token.h"

namespace shardwright {

constexpr std::string_view kMegatronMagic{"MMIDIDX\0\0", 9};
constexpr uint64_t kMegatronVersion = 1;
enum class MegatronType : uint8_t { int32 = 4, int64 = 5, uint16 = 8 };

bool has_llm_c_magic(std::string_view contents);

/// The ids of a Megatron or llm.c file, mapped into memory, as one run.
class TokenFile {
 public:
  /// Checks the header against the file's size, and every id against the vocabulary.
  TokenFile(const DataFile& file, int64_t vocabulary_size);

  int64_t size() const { return std::ssize(ids_) / id_bytes_; }
  std::vector<TokenId> read(Range positions) const;

 private:
  int64_t at(int64_t position) const;
  void check_ids(const std::filesystem::path& path, int64_t vocabulary_size) const;

  MappedFile file_;
  std::string_view ids_;
  int64_t id_bytes_ = 0;
};

}  // namespace shardwright
