#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace shardwright {

/// A run's checkpoints/. A checkpoint gets its name, and loses it, in one rename, so whatever has
/// one was whole.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(const std::filesystem::path& out) : path_(out / "checkpoints") {}

  /// The steps that have one, newest first.
  std::vector<int64_t> steps() const;
  std::filesystem::path of_step(int64_t step) const;

  /// Where one is written. No two tries at a step may have the same `attempt`.
  std::filesystem::path draft(int64_t step, const std::string& attempt) const;
  /// Gives a draft its name, and then removes all but the newest `keep`.
  void publish(const std::filesystem::path& draft, int64_t step, int64_t keep) const;

  /// Renames a damaged one, which then counts for nothing. Returns its new path.
  std::filesystem::path set_aside(int64_t step) const;
  void keep_newest(int64_t count) const;
  void remove_drafts() const;

 private:
  std::filesystem::path path_;
};

}  // namespace shardwright
