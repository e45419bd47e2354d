#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "launch/coordinator.h"
#include "launch/meeting_point.h"

namespace shardwright {

/// A launcher's line to whoever coordinates. It finds node 0, and after the coordinator's loss it
/// finds the successor, or becomes it.
class Uplink {
 public:
  Uplink(const Launch& launch, const Duties& duties, const AwakeClock& clock);

  /// As last heard. Its generation is 0 until the job starts.
  const Roster& roster() const { return roster_; }
  const Machine& machine() const { return machine_; }
  bool coordinates() const { return coordinator_.has_value(); }
  void add_interests(std::vector<pollfd>& interests);

  void send(control::Message message);
  /// Throws InputError if this machine is refused. If the job is lost, that comes as an End.
  std::vector<control::Message> receive();
  /// Call it once the local ranks are gone.
  void close();

 private:
  void coordinate(Roster roster = {});
  std::optional<Endpoint> next_to_call();
  void call(const std::optional<Endpoint>& endpoint);
  void note(const control::Message& message);
  void keep_calling();
  std::optional<control::End> replace_coordinator(const std::string& trouble);
  control::End abandon_job(std::string_view reason);

  const Launch& launch_;
  const Duties& duties_;
  const AwakeClock& clock_;
  Machine machine_;
  std::optional<JobFolder> folder_;
  // A job of one machine has none of these three.
  std::optional<MeetingPoint> meeting_point_;
  std::optional<Descriptor> listener_;
  std::string token_;

  std::optional<Coordinator> coordinator_;
  std::optional<Channel> channel_;
  Roster roster_;
  int called_ = 0;  // The index of the machine at the other end.
  int64_t calls_ = 0;
  std::vector<std::string> losses_;
  double heard_ = 0;
  control::Notice notice_;
  std::string obstacle_;  // Why the last call failed.
  ProgressLine waiting_;
};

}  // namespace shardwright
