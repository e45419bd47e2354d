#include "data/load_dataset.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "data/corpus.h"
#include "data/data_file.h"
#include "data/holdout.h"
#include "data/token_file.h"

namespace shardwright {
namespace {

// Sample i of a token file is tokens iS to iS + S. This is a range of those samples.
class TokenWindows final : public Dataset {
 public:
  TokenWindows(std::shared_ptr<const TokenFile> file, Range samples, int64_t length)
      : file_(std::move(file)), samples_(samples), length_(length) {}

  int64_t size() const override { return samples_.size(); }

  Sample sample(int64_t index) const override {
    const Range inputs = Range{0, length_}.shifted((samples_.begin + index) * length_);
    return {file_->read(inputs), file_->read(inputs.shifted(1)), {length_}};
  }

 private:
  std::shared_ptr<const TokenFile> file_;
  Range samples_;
  int64_t length_;
};

class Concatenation final : public Dataset {
 public:
  void add(std::shared_ptr<const Dataset> part) {
    starts_.push_back(starts_.back() + part->size());
    parts_.push_back(std::move(part));
  }

  int64_t size() const override { return starts_.back(); }

  Sample sample(int64_t index) const override {
    const auto part = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    return parts_.at(part)->sample(index - starts_[part]);
  }

 private:
  std::vector<std::shared_ptr<const Dataset>> parts_;
  std::vector<int64_t> starts_ = {0};
};

struct Halves {
  Concatenation training;
  Concatenation validation;
};

void add_token_file(const DataFile& file, const DataOptions& options, Halves& halves) {
  const auto tokens = std::make_shared<const TokenFile>(file, options.vocabulary_size);
  const int64_t length = options.sequence_length;
  if (tokens->size() <= length) {
    throw InputError(
        "{} holds {} tokens, but one sample at --seq-len {} takes {}; lower it or add data",
        file.path.string(), tokens->size(), length, length + 1);
  }
  const int64_t samples = (tokens->size() - 1) / length;
  const int64_t cut = samples - held_out_count(samples, options.validation_fraction);
  halves.training.add(std::make_shared<TokenWindows>(tokens, Range{0, cut}, length));
  halves.validation.add(std::make_shared<TokenWindows>(tokens, Range{cut, samples}, length));
}

double count_positions(const std::vector<Range>& runs) {
  int64_t positions = 0;
  for (const Range run : runs) positions += run.size();
  return static_cast<double>(positions);
}

Holdout split_texts(const std::vector<Range>& texts, const DataOptions& options) {
  if (texts.size() == 1) return hold_out_tail(texts.front(), options.validation_fraction);
  Holdout split = hold_out_whole(texts, options.validation_fraction, options.seed);
  if (split.validation.empty()) return split;
  const double share = count_positions(split.validation) / count_positions(texts);
  if (share > options.validation_fraction + 0.1) {
    log_warning(
        "the documents held out for validation, {} of {}, are {:.0f}% of the text; to train on "
        "more of it, join the files into one or pass --eval-data",
        split.validation.size(), texts.size(), 100 * share);
  }
  return split;
}

void add_text_files(const std::vector<DataFile>& files, const TextTools& tools,
                    const DataOptions& options, Halves& halves) {
  const TextEncoder encoder(tools);
  CorpusWriter writer(options);
  for (const DataFile& file : files) {
    read_documents(file, encoder, [&](const Document& document) { writer.add(file, document); });
  }
  const Corpus corpus = std::move(writer).finish();
  const auto add = [&](const Holdout& split, auto pack) {
    halves.training.add(corpus.dataset(pack(split.training, options.sequence_length)));
    halves.validation.add(corpus.dataset(pack(split.validation, options.sequence_length)));
  };
  add(split_texts(corpus.texts, options), cut_stream);
  add(hold_out_whole(corpus.examples, options.validation_fraction, options.seed), pack_first_fit);
}

void check_options(const DataOptions& options) {
  if (options.sequence_length < 1) {
    throw InputError("--seq-len must be at least 1, not {}", options.sequence_length);
  }
  if (!(options.validation_fraction >= 0 && options.validation_fraction < 1)) {
    throw InputError("the share held out for validation must be at least 0 and below 1, not {}",
                     options.validation_fraction);
  }
}

}  // namespace

DataSplit load_dataset(const std::vector<std::filesystem::path>& files, const TextTools& tools,
                       const DataOptions& options) {
  check_options(options);
  Halves halves;
  std::vector<DataFile> text_files;
  for (const DataFile& file : identify_files(files)) {
    if (file.holds_tokens()) {
      add_token_file(file, options, halves);
    } else {
      text_files.push_back(file);
    }
  }
  if (!text_files.empty()) add_text_files(text_files, tools, options, halves);
  if (halves.training.size() == 0) {
    throw InputError("no example in {}{} fits --seq-len {}; raise it", files.front().string(),
                     files.size() > 1 ? " or the other files" : "", options.sequence_length);
  }
  DataSplit split{std::make_shared<Concatenation>(std::move(halves.training))};
  if (halves.validation.size() > 0) {
    split.validation = std::make_shared<Concatenation>(std::move(halves.validation));
  } else if (options.validation_fraction > 0) {
    log_warning("there is too little data to hold any out for validation");
  }
  return split;
}

}  // namespace shardwright
