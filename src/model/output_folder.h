#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "model/model_source.h"

// A new model is assembled in a staging folder inside its own, so whatever was there stays whole
// until the commit.
namespace shardwright {

/// Throws InputError if `folder` holds a model, or any file that saving one would replace.
void refuse_existing_model(const std::filesystem::path& folder);

/// Throws InputError unless the disk has room for the model. Found out at the start, that costs
/// nothing; found out when saving, it costs the run.
void check_room(const std::filesystem::path& folder, const ModelSource& source);

/// All of a model folder but its weights: contents by relative path.
using SideFiles = std::map<std::string, std::string>;

/// `chat_template` replaces the source's own.
SideFiles read_side_files(const ModelSource& source,
                          const std::optional<std::filesystem::path>& chat_template = {});
void write_side_files(const SideFiles& files, const std::filesystem::path& folder);

/// Where the staging folders of `folder` go.
std::filesystem::path staging_area(const std::filesystem::path& folder);

/// Writes the side files, and weight files for any process to fill in.
void stage_model(const ModelSource& source, const SideFiles& files,
                 const std::filesystem::path& staging);
TensorFiles open_staged_tensors(const ModelSpec& model, const std::filesystem::path& staging);
void sync_tensors(const TensorFiles& tensors);

/// Replaces the model in `folder` with the staged one. Other files stay.
void commit_model(const std::filesystem::path& staging, const std::filesystem::path& folder);

}  // namespace shardwright
