#include "train/recovery.h"

#include <algorithm>

#include "base/log.h"
#include "base/wire.h"

namespace shardwright {
namespace {

struct Standing {
  int64_t step = -1;         // If it holds no whole state.
  bool has_verdict = false;  // Of that step.
  bool has_begun_next = false;
};

// The ranks' states after a loss, of which all of them draw the same picture.
class Survivors {
 public:
  explicit Survivors(TrainingState& state)
      : state_(state), rendezvous_(state.engine().generation().rendezvous()) {
    Standing mine;
    if (const auto& progress = state.progress()) {
      mine = {progress->summary().reached.steps, progress->has_last(), state.has_begun_step()};
    }
    for (const std::string& bytes : rendezvous_.exchange("standings", to_bytes(mine))) {
      standings_.push_back(from_bytes<Standing>(bytes));
    }
    leader_ = static_cast<int>(std::ranges::max_element(standings_, {}, &Standing::step) -
                               standings_.begin());
  }

  // False, having changed nothing, if some cell is held by no survivor.
  bool restore_all() {
    if (latest() < 0) return false;
    std::map<int, Shard> empty_shards;
    for (const int rank : rendezvous_.everyone()) {
      if (is_current(rank)) continue;
      empty_shards[rank] = shard_of(state_.job().source.spec, state_.job().layout, rank);
      for (const Cell& cell : empty_shards[rank].cells) {
        if (!donor_of(cell)) return false;
      }
    }
    const Progress progress = share_progress();
    const int me = rendezvous_.rank();
    if (!is_current(me)) {
      state_.progress().reset();
    } else if (standings_[me].step < latest()) {
      state_.apply(progress.last);
    }
    // All go through the cells in one order, so no two wait for each other.
    for (const auto& [rank, shard] : empty_shards) {
      for (const Cell& cell : shard.cells) pass(cell, *donor_of(cell), rank);
    }
    state_.engine().await_device();
    state_.settle(progress);
    if (me == 0) log_info("going on from step {}, with the state that the ranks hold", latest());
    return true;
  }

 private:
  int64_t latest() const { return standings_[leader_].step; }

  // A rank that missed a step's verdict has its gradient, and can catch up by itself.
  bool is_current(int rank) const {
    const Standing& standing = standings_[rank];
    return standing.step == latest() || (standing.step + 1 == latest() && standing.has_begun_next &&
                                         standings_[leader_].has_verdict);
  }

  std::optional<int> donor_of(const Cell& cell) const {
    // Each weight starts the search elsewhere, to spread the sending.
    for (size_t turn = 0; turn < cell.holders.size(); ++turn) {
      const int holder = cell.holders[(cell.weight + turn) % cell.holders.size()];
      if (is_current(holder)) return holder;
    }
    return std::nullopt;
  }

  Progress share_progress() const {
    const Doing doing(rendezvous_.lifeline(), "recovery", Doing::waiting);
    if (rendezvous_.rank() == leader_) rendezvous_.offer("progress", to_bytes(*state_.progress()));
    return from_bytes<Progress>(rendezvous_.collect("progress", {leader_}).front());
  }

  void pass(const Cell& wanted, int from, int to) const {
    const int me = rendezvous_.rank();
    if (me != from && me != to) return;
    const auto cells = state_.engine().parameters().shard().cells_of(wanted.weight);
    const Cell& mine = *std::ranges::find_if(cells, [&](const Cell& cell) {
      return cell.tensor == wanted.tensor && cell.box == wanted.box;
    });
    const auto direction = me == from ? Message::Direction::send : Message::Direction::receive;
    for (const at::Tensor& tensor : state_.tensors_of(mine)) {
      // Never into the state itself, where a donor that is lost midway could write later.
      const at::Tensor dense = me == from ? tensor.contiguous() : tensor.new_empty(tensor.sizes());
      state_.engine().generation().everyone().post({{direction, from + to - me, dense}})->wait();
      if (me == to) tensor.copy_(dense);
    }
  }

  TrainingState& state_;
  const Rendezvous& rendezvous_;
  std::vector<Standing> standings_;
  int leader_ = 0;  // The first of those that have come furthest.
};

// The first fault that any rank finds, or "". Between them, the ranks read every byte.
std::string try_to_load(TrainingState& state, const std::filesystem::path& checkpoint) {
  const Rendezvous& rendezvous = state.engine().generation().rendezvous();
  std::string fault;
  try {
    const Doing doing(rendezvous.lifeline(), "loading a checkpoint");
    CheckpointReader reader(checkpoint);
    check_same_tensors(reader.manifest(), state.job().source.spec, checkpoint);
    if (reader.manifest().roles != state.roles()) {
      throw InputError("{} is of another --optimizer", checkpoint.string());
    }
    if (rendezvous.rank() == 0) reader.check_side_files();
    state.load(reader);
  } catch (const DamagedCheckpoint& damage) {
    fault = damage.what();
  }
  for (std::string& found : rendezvous.exchange(checkpoint.filename(), fault)) {
    if (!found.empty()) return std::move(found);
  }
  return "";
}

void load_newest(TrainingState& state, const CheckpointFolder& checkpoints) {
  const Rendezvous& rendezvous = state.engine().generation().rendezvous();
  const bool speaks = rendezvous.rank() == 0;
  // Rank 0 wrote them, and others may have a stale view of a network file system.
  const auto steps = from_bytes<std::vector<int64_t>>(
      rendezvous.exchange("checkpoints", speaks ? to_bytes(checkpoints.steps()) : "").front());
  if (steps.empty()) {
    if (speaks && rendezvous.generation() > 1) log_line("no checkpoint yet: starting again");
    const Doing doing(rendezvous.lifeline(), "loading the model");
    state.load_initial();
    // Or one rank could begin step 1 again while another still stood at the end of the first try.
    rendezvous.exchange("the first weights", "");
    return;
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    const std::string fault = try_to_load(state, checkpoints.of_step(steps[index]));
    if (!fault.empty() && index + 1 == steps.size()) {
      throw InputError("{}, and no older checkpoint is left; restore it, or start afresh with {}",
                       fault, "--overwrite in place of --resume");
    }
    if (speaks && !fault.empty()) log_info("error: {}; trying the checkpoint before it", fault);
    if (!fault.empty()) continue;
    if (!speaks) return;
    for (const int64_t damaged : std::span(steps).first(index)) {
      log_warning("the damaged checkpoint is now {}", checkpoints.set_aside(damaged).string());
    }
    log_info("resuming from {}", checkpoints.of_step(steps[index]).string());
    return;
  }
}

}  // namespace

void recover(TrainingState& state, const CheckpointFolder& checkpoints) {
  if (state.engine().generation().rank() == 0) checkpoints.remove_drafts();
  if (!Survivors(state).restore_all()) load_newest(state, checkpoints);
}

}  // namespace shardwright
