#include "checkpoint/checkpoint_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "files/file.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kDraft = ".draft-";

std::vector<fs::path> entries_of(const fs::path& folder) {
  if (!fs::is_directory(folder)) return {};
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

}  // namespace

std::vector<int64_t> CheckpointFolder::steps() const {
  std::vector<int64_t> found;
  for (const fs::path& entry : entries_of(path_)) {
    const std::string name = entry.filename();
    if (!name.starts_with(kPrefix)) continue;
    const int64_t step = std::strtoll(&name[kPrefix.size()], nullptr, 10);
    if (entry == of_step(step)) found.push_back(step);
  }
  std::ranges::sort(found, std::greater());
  return found;
}

fs::path CheckpointFolder::of_step(int64_t step) const {
  return path_ / fmt::format("{}{:08}", kPrefix, step);
}

fs::path CheckpointFolder::draft(int64_t step, const std::string& attempt) const {
  return path_ / fmt::format("{}{}-{}", kDraft, step, attempt);
}

void CheckpointFolder::publish(const fs::path& draft, int64_t step, int64_t keep) const {
  sync_folder(draft);
  // After a loss a step may be saved again. The first is as good, and the draft is swept up later.
  if (!fs::exists(of_step(step))) fs::rename(draft, of_step(step));
  sync_folder(path_);
  keep_newest(keep);
}

fs::path CheckpointFolder::set_aside(int64_t step) const {
  fs::path aside = of_step(step) += ".damaged";
  while (fs::exists(aside)) aside += "~";
  fs::rename(of_step(step), aside);
  return aside;
}

void CheckpointFolder::keep_newest(int64_t count) const {
  const std::vector<int64_t> all = steps();
  for (int64_t index = count; index < std::ssize(all); ++index) {
    const fs::path doomed = draft(all[index], "old");
    fs::remove_all(doomed);
    fs::rename(of_step(all[index]), doomed);
    fs::remove_all(doomed);
  }
}

void CheckpointFolder::remove_drafts() const {
  std::error_code still_in_use;  // By a rank that was cut off. The next sweep gets it.
  for (const fs::path& entry : entries_of(path_)) {
    if (entry.filename().string().starts_with(kDraft)) fs::remove_all(entry, still_in_use);
  }
}

}  // namespace shardwright
