#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/range.h"
#include "data/appender.h"
#include "data/load_dataset.h"
#include "data/packing.h"
#include "data/read_documents.h"

namespace shardwright {

/// The tokens of every text and example, end to end in a mapped scratch file. A run of positions
/// stands for its inputs; each one's target is the token after it. So a document of n tokens is a
/// run of n - 1, and no target lies in another document.
struct Corpus {
  std::shared_ptr<const MappedFile> tokens;
  std::vector<Range> texts;
  std::vector<Range> examples;

  std::shared_ptr<const Dataset> dataset(Packing packing) const;
};

/// Checks documents against the vocabulary and the sequence length, and stores them.
class CorpusWriter {
 public:
  explicit CorpusWriter(const DataOptions& options) : options_(options) {}

  void add(const DataFile& file, const Document& document);
  /// Also logs what became of overlong examples.
  Corpus finish() &&;

 private:
  void add_example(const DataFile& file, const Document& example);
  Range store(const Document& document, int64_t tokens);

  DataOptions options_;
  Appender output_{File::scratch()};
  int64_t stored_ = 0;
  Corpus corpus_;

  std::string first_overlong_;
  int64_t truncated_ = 0;
  int64_t dropped_ = 0;
};

}  // namespace shardwright
