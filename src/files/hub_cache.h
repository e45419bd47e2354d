#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "files/file.h"

namespace shardwright {

/// HF_HOME, or its default.
std::filesystem::path hub_home();

bool is_commit_hash(std::string_view text);

/// Whether `name` is a relative path that stays inside the folder it is joined to.
bool stays_inside(std::string_view name);

/// One model's part of the cache that Hugging Face's own libraries use:
///
///     models--OWNER--NAME/blobs/ETAG             a file's contents
///                         snapshots/COMMIT/FILE  a link to its blob
///                         refs/REVISION          the commit that a branch or tag was last seen at
///                         .no_exist/COMMIT/FILE  marks a file that the commit lacks
///     .locks/models--OWNER--NAME/ETAG.lock       held while a blob is written
///
/// Every name given to it must satisfy `stays_inside`.
class HubCache {
 public:
  explicit HubCache(std::string_view repository);

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path snapshot(const std::string& commit) const;
  std::filesystem::path blob(const std::string& etag) const;

  std::optional<std::string> commit_of(const std::string& revision) const;
  void remember_commit(const std::string& revision, const std::string& commit) const;

  bool holds(const std::string& commit, const std::string& name) const;
  bool known_absent(const std::string& commit, const std::string& name) const;
  void remember_absent(const std::string& commit, const std::string& name) const;

  /// Waits for any other process that is writing the blob. The lock lasts as long as the File.
  File lock_blob(const std::string& etag) const;
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;

 private:
  std::filesystem::path root_;
  std::filesystem::path folder_;
};

}  // namespace shardwright
