#include "files/hub_cache.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/log.h"
#include "files/environment.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

fs::path expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const auto home = first_variable({"HOME"});
  if (!home) throw InputError("HOME is not set; set HF_HOME to a folder for downloaded models");
  return *home + path.substr(1);
}

fs::path cache_root() {
  const auto root = first_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return fs::absolute(root ? expand_home(*root) : hub_home() / "hub");
}

std::string folder_name(std::string_view repository) {
  std::string name = fmt::format("models--{}", repository);
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

fs::path with_parents(const fs::path& path) {
  fs::create_directories(path.parent_path());
  return path;
}

}  // namespace

fs::path hub_home() {
  if (const auto home = first_variable({"HF_HOME"})) return expand_home(*home);
  return expand_home(first_variable({"XDG_CACHE_HOME"}).value_or("~/.cache")) / "huggingface";
}

bool is_commit_hash(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool stays_inside(std::string_view name) {
  const auto is_odd = [](unsigned char byte) { return byte < ' ' || byte == '\\'; };
  const auto is_step = [](const fs::path& part) {
    return part.empty() || part == "/" || part == "." || part == "..";
  };
  const fs::path path = name;
  return !name.empty() && std::ranges::none_of(name, is_odd) &&
         std::none_of(path.begin(), path.end(), is_step);
}

HubCache::HubCache(std::string_view repository)
    : root_(cache_root()), folder_(root_ / folder_name(repository)) {}

fs::path HubCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path HubCache::blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  if (is_commit_hash(revision)) return revision;
  const fs::path reference = folder_ / "refs" / revision;
  if (!fs::is_regular_file(reference)) return std::nullopt;
  std::string commit = read_file(reference);
  if (commit.ends_with('\n')) commit.pop_back();
  return is_commit_hash(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::remember_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  write_file_atomically(with_parents(folder_ / "refs" / revision), commit);
}

bool HubCache::holds(const std::string& commit, const std::string& name) const {
  return fs::is_regular_file(snapshot(commit) / name);
}

bool HubCache::known_absent(const std::string& commit, const std::string& name) const {
  return fs::exists(folder_ / ".no_exist" / commit / name);
}

void HubCache::remember_absent(const std::string& commit, const std::string& name) const {
  // The mark only saves a request, so a read-only cache does without it.
  const fs::path mark = folder_ / ".no_exist" / commit / name;
  std::error_code error;
  fs::create_directories(mark.parent_path(), error);
  if (access(mark.parent_path().c_str(), W_OK) == 0) File::open_to_write(mark);
}

File HubCache::lock_blob(const std::string& etag) const {
  fs::create_directories(folder_ / "blobs");
  File lock =
      File::open_to_write(with_parents(root_ / ".locks" / folder_.filename() / (etag + ".lock")));
  // Where the file system has no locks, the hash check still catches a clash.
  if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    log_info("waiting for another process, which holds {}", lock.path().string());
    while (flock(lock.descriptor(), LOCK_EX) != 0 && errno == EINTR) continue;
  }
  return lock;
}

void HubCache::link(const std::string& commit, const std::string& name,
                    const std::string& etag) const {
  if (holds(commit, name)) return;
  const fs::path path = with_parents(snapshot(commit) / name);
  fs::remove(path);  // A link whose blob was deleted.
  std::error_code unsupported;
  fs::create_symlink(blob(etag).lexically_relative(path.parent_path()), path, unsupported);
  if (unsupported) fs::rename(blob(etag), path);
}

}  // namespace shardwright
