#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "launch/launch.h"
#include "launch/net/sockets.h"

namespace shardwright {

/// Where node 0 is found, for a job whose Site has a rendezvous.
class MeetingPoint {
 public:
  explicit MeetingPoint(const Launch& launch);
  MeetingPoint(const MeetingPoint&) = delete;
  MeetingPoint& operator=(const MeetingPoint&) = delete;
  ~MeetingPoint();

  /// Node 0's socket.
  Descriptor listen();
  /// Another node's, on which it would coordinate, given the address from which it called.
  Descriptor listen_as_successor(const std::string& address) const;

  /// The next of node 0's addresses to try. Nothing if none is known yet.
  std::optional<Endpoint> next();
  std::string text() const;

 private:
  bool is_local() const;

  Endpoint rendezvous_;
  std::optional<std::filesystem::path> note_;
  bool wrote_note_ = false;
  size_t tries_ = 0;
};

}  // namespace shardwright
