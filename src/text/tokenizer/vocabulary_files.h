#pragma once

#include <filesystem>
#include <vector>

#include "text/tokenizer/field.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/vocabulary.h"

namespace shardwright::tokenizer {

struct VocabularyFiles {
  Vocabulary vocabulary;
  std::vector<Merge> merges;
  /// The rest of tokenizer.json. Null where vocab.json and merges.txt stand in for it.
  Field description;
};

VocabularyFiles read_vocabulary_files(const std::filesystem::path& folder);

}  // namespace shardwright::tokenizer
