#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "files/file.h"
#include "launch/roster.h"

namespace shardwright {

/// A launcher's view of the folder that all machines share.
///
/// When the network splits a job, each side takes the other for lost. So a generation starts only
/// once its roster is in a file here that no one else has made, and one side alone goes on.
class JobFolder {
 public:
  /// Creates the folder, and leaves a mark in it for the coordinator to look for.
  JobFolder(std::filesystem::path path, const std::string& machine);
  JobFolder(const JobFolder&) = delete;
  JobFolder& operator=(const JobFolder&) = delete;
  ~JobFolder();

  const std::filesystem::path& path() const { return path_; }
  bool has_mark_of(const std::string& machine) const;
  void remove_mark() const;

  /// False if another job has it. The lock lasts as long as this object.
  bool try_lock() const;
  /// Throws InputError in that case.
  void lock() const;

  /// Also takes from any earlier job here the means to go on.
  void open(const std::string& job) const;
  /// False if that generation is taken, or the job is closed.
  bool claim(const Roster& roster) const;
  /// The newest roster that was claimed after `known`.
  std::optional<Roster> newer_than(const Roster& known) const;
  /// Whether that roster has `machine` as lost.
  bool has_left_out(const Roster& known, const std::string& machine) const;
  /// Who coordinates the job that runs here, if that job has had a loss.
  std::optional<Machine> coordinator() const;
  bool is_closed(const std::string& job) const;
  void close(const std::string& job) const;

  /// Writes ranks.json.
  void list_ranks(const Roster& roster, const std::vector<int>& pids) const;

 private:
  std::filesystem::path claims(const std::string& job) const;

  std::filesystem::path path_;
  std::filesystem::path mark_;
  mutable Descriptor lock_;
};

}  // namespace shardwright
