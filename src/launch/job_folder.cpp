#include "launch/job_folder.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"
#include "base/wire.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kClaims = ".job-";
constexpr std::string_view kMark = ".joining-";
constexpr std::string_view kLock = ".lock";
constexpr std::string_view kRanks = "ranks.json";

}  // namespace

JobFolder::JobFolder(fs::path path, const std::string& machine)
    : path_(std::move(path)), mark_(path_ / kMark += machine) {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error || Descriptor(creat(mark_.c_str(), 0666)).get() < 0) {
    throw InputError("--out {}: cannot write there: {}; choose another folder", path_.string(),
                     error ? error.message() : system_error_text());
  }
}

JobFolder::~JobFolder() {
  remove_mark();
  if (lock_.get() >= 0) unlink((path_ / kLock).c_str());
}

// No one has looked this name up before, so a network file system has no stale answer for it.
bool JobFolder::has_mark_of(const std::string& machine) const {
  return fs::exists(path_ / kMark += machine);
}

void JobFolder::remove_mark() const { unlink(mark_.c_str()); }

// On a file, since a network file system keeps a folder's lock to one client. Some have no locks at
// all; only one that is held is a reason to stop.
bool JobFolder::try_lock() const {
  while (lock_.get() < 0) {
    Descriptor file(::open((path_ / kLock).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
    struct stat status{};
    if (fstat(file.get(), &status) != 0) break;
    if (status.st_nlink > 0) lock_ = std::move(file);  // Or its last holder has just removed it.
  }
  return true;
}

void JobFolder::lock() const {
  if (try_lock()) return;
  throw InputError("--out {}: another job is writing there; wait, or choose another folder",
                   path_.string());
}

fs::path JobFolder::claims(const std::string& job) const { return path_ / kClaims += job; }

void JobFolder::open(const std::string& job) const {
  for (const fs::path& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.filename();
    if (name.starts_with(kClaims) || name == kRanks) fs::remove_all(entry);
  }
  fs::create_directory(claims(job));
}

// A link is exclusive on NFS too, and is never seen half written.
bool JobFolder::claim(const Roster& roster) const {
  if (is_closed(roster.job)) return false;
  const fs::path draft = claims(roster.job) / mark_.filename();
  const fs::path claim = claims(roster.job) / std::to_string(roster.generation);
  write_file_atomically(draft, to_bytes(roster));
  if (link(draft.c_str(), claim.c_str()) == 0) return true;
  if (errno == EEXIST || errno == ENOENT) return false;
  throw Failure("cannot create {}: {}; across machines, --out must allow hard links",
                claim.string(), system_error_text());
}

std::optional<Roster> JobFolder::newer_than(const Roster& known) const {
  std::optional<Roster> newest;
  std::error_code unreadable;
  for (int generation = known.generation + 1;; ++generation) {
    const fs::path claim = claims(known.job) / std::to_string(generation);
    if (!fs::exists(claim, unreadable)) return newest;
    newest = from_bytes<Roster>(read_file(claim));
  }
}

bool JobFolder::has_left_out(const Roster& known, const std::string& machine) const {
  const std::optional<Roster> newer = newer_than(known);
  if (!newer) return false;
  const std::optional<int> index = newer->index_of(machine);
  return !index || newer->machines[*index].lost;
}

std::optional<Machine> JobFolder::coordinator() const {
  try {
    for (const fs::path& entry : fs::directory_iterator(path_)) {
      const std::string name = entry.filename();
      if (!name.starts_with(kClaims)) continue;
      const auto roster = newer_than({.job = name.substr(kClaims.size()), .generation = 1});
      if (roster) return roster->machines.at(roster->coordinator());
    }
    return std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;  // The job ended just now, or was of another version.
  }
}

bool JobFolder::is_closed(const std::string& job) const { return !fs::exists(claims(job)); }

void JobFolder::close(const std::string& job) const {
  std::error_code ignored;
  fs::remove(path_ / kRanks, ignored);
  fs::remove_all(claims(job), ignored);
}

void JobFolder::list_ranks(const Roster& roster, const std::vector<int>& pids) const {
  std::vector<std::string> entries;
  entries.reserve(pids.size());
  for (int rank = 0; rank < std::ssize(pids); ++rank) {
    const Machine& machine = roster.machine_of(rank);
    entries.push_back(fmt::format(R"({{"rank": {}, "host": {:?}, "pid": {}, "node": {}}})", rank,
                                  machine.host, pids[rank], machine.node));
  }
  write_file_atomically(path_ / kRanks, fmt::format("[{}]\n", fmt::join(entries, ",\n ")));
}

}  // namespace shardwright
