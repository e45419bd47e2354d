#pragma once

#include <filesystem>
#include <optional>

#include "files/file.h"
#include "model/model_source.h"

namespace shardwright {

/// Throws InputError if `folder` holds a model, or any file that saving one would replace.
void refuse_existing_model(const std::filesystem::path& folder);

/// The folder that a job writes its model into. The new model is assembled in a hidden folder
/// inside it, so whatever was there stays whole until `commit`.
class OutputFolder {
 public:
  /// Creates and locks the folder. Throws InputError if another job has it, or if it holds a model
  /// and `overwrite` is false.
  OutputFolder(std::filesystem::path path, bool overwrite);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  std::filesystem::path metrics_file() const;

  /// Copies the source's side files, and returns weight files for the ranks to fill in.
  /// `chat_template` replaces the source's own.
  TensorFiles stage(const ModelSource& source,
                    const std::optional<std::filesystem::path>& chat_template) const;

  /// Replaces the model in the folder with the staged one. Other files stay.
  void commit();

 private:
  std::filesystem::path staging() const { return path_ / ".unfinished"; }

  std::filesystem::path path_;
  Descriptor lock_;
  bool committing_ = false;
};

}  // namespace shardwright
