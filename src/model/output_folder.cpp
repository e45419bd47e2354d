#include "model/output_folder.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/units.h"
#include "files/json.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfig = "config.json";
constexpr std::string_view kMetrics = "metrics.jsonl";
constexpr std::array<std::string_view, 9> kSideFiles = {"generation_config.json",
                                                        "tokenizer.json",
                                                        "tokenizer_config.json",
                                                        "tokenizer.model",
                                                        "special_tokens_map.json",
                                                        "added_tokens.json",
                                                        "vocab.json",
                                                        "merges.txt",
                                                        "chat_template.jinja"};

constexpr std::string_view kNamedTemplates = "additional_chat_templates";

bool is_model_file(const fs::directory_entry& entry) {
  const std::string name = entry.path().filename();
  if (entry.is_directory()) return name == kNamedTemplates;
  const bool weights = name.starts_with("model") && (name.ends_with(".safetensors") ||
                                                     name.ends_with(".safetensors.index.json"));
  return weights || name.starts_with("pytorch_model") || name == kConfig ||
         std::ranges::count(kSideFiles, name) > 0;
}

std::vector<fs::path> model_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (is_model_file(entry)) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

// The source's config, describing what is written now: a language model, in the stored type.
std::string saved_config(const ModelSource& source) {
  Json config = read_json_object(source.config_file);
  const char* type = source.stored_type == "F32"    ? "float32"
                     : source.stored_type == "BF16" ? "bfloat16"
                                                    : "float16";
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = type;
  }
  return config.dump(2) + "\n";
}

// Found out now, a full disk costs nothing. Found out when saving, it costs the run.
void check_room(const fs::path& folder, const ModelSource& source) {
  const int64_t needed = source.spec.parameter_count() * float_size(source.stored_type).value();
  const auto available = static_cast<int64_t>(fs::space(folder).available);
  if (available < needed) {
    throw InputError("--out {}: the model needs {}, but that disk has {} free", folder.string(),
                     format_bytes(needed), format_bytes(available));
  }
}

}  // namespace

void refuse_existing_model(const fs::path& folder) {
  std::error_code ignored;  // A path that cannot be used is reported when it is created.
  if (!fs::is_directory(folder, ignored)) return;
  if (const auto existing = model_files(folder); !existing.empty()) {
    throw InputError("--out {} already holds {}; choose another folder, or pass --overwrite",
                     folder.string(), existing.front().filename().string());
  }
}

OutputFolder::OutputFolder(fs::path path, bool overwrite) : path_(std::move(path)) {
  std::error_code error;
  fs::create_directories(path_, error);
  lock_ = Descriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (error || lock_.get() < 0 || access(path_.c_str(), W_OK) != 0) {
    throw InputError("--out {}: cannot write there: {}; choose another folder", path_.string(),
                     error ? error.message() : system_error_text());
  }
  // Some network file systems have no locks; only a lock that is held is a reason to stop.
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("--out {}: another job is writing there; wait, or choose another folder",
                     path_.string());
  }
  if (!overwrite) refuse_existing_model(path_);
  fs::remove_all(staging());
  fs::create_directory(staging());
  // If this job fails, the earlier model stays, and so should the record of its training.
  if (fs::exists(path_ / kConfig) && fs::exists(metrics_file())) {
    fs::rename(metrics_file(), staging() / kMetrics);
  }
}

fs::path OutputFolder::metrics_file() const { return path_ / kMetrics; }

OutputFolder::~OutputFolder() {
  if (committing_) return;
  std::error_code ignored;
  fs::rename(staging() / kMetrics, path_ / kMetrics, ignored);
  fs::remove_all(staging(), ignored);
}

TensorFiles OutputFolder::stage(const ModelSource& source,
                                const std::optional<fs::path>& chat_template) const {
  check_room(path_, source);
  write_file_atomically(staging() / kConfig, saved_config(source));
  for (const std::string_view name : kSideFiles) {
    const fs::path file = source.folder() / name;
    if (fs::exists(file)) write_file_atomically(staging() / name, read_file(file));
  }
  if (chat_template) {
    write_file_atomically(staging() / "chat_template.jinja", read_file(*chat_template));
  } else if (fs::is_directory(source.folder() / kNamedTemplates)) {
    fs::copy(source.folder() / kNamedTemplates, staging() / kNamedTemplates,
             fs::copy_options::recursive);
  }
  const auto entries = tensor_entries(source.spec, source.stored_type);
  return match_tensors(source.spec, create_model_tensors(staging(), entries), staging());
}

void OutputFolder::commit() {
  const std::vector<fs::path> staged = model_files(staging());
  for (const fs::path& file : staged) {
    if (fs::is_regular_file(file)) File::open_to_read(file).sync();
  }

  // Without its config a folder is no model to any reader, so the config goes first and returns
  // last. Nothing can load a mix of two models, even if the machine fails between these renames.
  committing_ = true;
  try {
    fs::remove(path_ / kConfig);
    for (const fs::path& old : model_files(path_)) fs::remove_all(old);
    for (const fs::path& file : staged) {
      if (file.filename() != kConfig) fs::rename(file, path_ / file.filename());
    }
    fs::rename(staging() / kConfig, path_ / kConfig);
  } catch (const fs::filesystem_error& error) {
    throw Failure("{}; the trained model is whole: move the files left in {} up into {}",
                  error.what(), staging().string(), path_.string());
  }
  fsync(lock_.get());
  fs::remove_all(staging());
}

}  // namespace shardwright
