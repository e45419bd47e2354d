#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launch/board.h"
#include "launch/job_folder.h"
#include "launch/launch.h"
#include "launch/switchboard.h"

namespace shardwright {

/// Takes a job's decisions: when it starts, who is lost, who replaces them, and when it is over.
/// It lives in node 0's launcher, and after that one's loss in the first that is left.
class Coordinator {
 public:
  struct Surroundings {
    const Launch& launch;
    const Duties& duties;
    const JobFolder* folder;
    const AwakeClock& clock;
    std::string own_id;
  };

  /// A successor starts from the last roster, in which it has marked the machines of `losses`.
  Coordinator(Surroundings surroundings, Switchboard lines, Roster roster = {},
              std::vector<std::string> losses = {});

  Switchboard& lines() { return lines_; }
  /// Does what the messages and the time call for. It does not block.
  void advance();
  /// Lets the other launchers hear the end, and clears the folder. Local ranks must be gone.
  void retire();

 private:
  void take(const std::string& id, control::Message message);
  void admit(control::Hello hello);
  void turn_away(const std::string& id, const std::string& reason);
  void take_pulse(const std::string& id, const control::Pulse& pulse);
  void fill_in_addresses();
  void gather();

  void supervise();
  bool find_lost_machines();
  void find_stall();
  std::vector<int> find_lost_ranks();
  void start_generation(const std::vector<int>& lost);
  void list_ranks();
  void finish();
  bool claim_next(Roster next);
  void end(control::Error error);
  std::vector<std::string> operations() const;

  Surroundings in_;
  Switchboard lines_;
  Roster roster_;
  double started_ = in_.clock.now();
  Every notices_{control::kBeat};
  control::Notice notice_;

  std::optional<std::string> refusal_;  // Why the gathering will fail, once all have heard it.
  double refused_at_ = 0;

  Board board_;
  std::map<int, control::Status> ranks_;
  std::map<int, std::string> results_;
  std::vector<std::string> losses_;  // Since the generation began.
  bool rival_possible_ = false;      // Whether a lost machine could be going on by itself.
  bool listed_ = false;
  double last_progress_ = 0;
  bool owns_folder_ = false;
  bool ended_ = false;
};

}  // namespace shardwright
