#pragma once

#include <filesystem>
#include <span>

#include "comm/timeline.h"
#include "files/file.h"
#include "layout/mesh.h"

namespace shardwright {

/// Every rank's timeline in one file, in the Trace Event Format that Perfetto opens. The launcher
/// makes it, and its ranks append to it. It is whole once destroyed, even if the job failed.
class TraceFile {
 public:
  TraceFile(const std::filesystem::path& path, Mesh mesh);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  void append(int rank, int64_t step, std::span<const Span> spans);

 private:
  void write_or_give_up(std::string_view text);

  File file_;
  bool failed_ = false;
  double origin_ = steady_seconds();
};

}  // namespace shardwright
