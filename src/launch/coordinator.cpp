#include "launch/coordinator.h"

#include <fmt/ranges.h>

#include "base/overloaded.h"
#include "launch/gathering.h"
#include "launch/net/token.h"

namespace shardwright {
namespace {

// For machines that are only just starting to hear why the job was refused, or that it is over.
constexpr double kCourtesySeconds = 5;
// If the network has split, this lets the side that has the old coordinator go on.
constexpr double kSuccessorsDelay = 1;

}  // namespace

Coordinator::Coordinator(Surroundings surroundings, Switchboard lines, Roster roster,
                         std::vector<std::string> losses)
    : in_(std::move(surroundings)),
      lines_(std::move(lines)),
      roster_(std::move(roster)),
      losses_(std::move(losses)),
      rival_possible_(!losses_.empty()) {}

void Coordinator::advance() {
  try {
    for (auto& [id, message] : lines_.receive()) take(id, std::move(message));
    if (ended_) return;
    roster_.generation == 0 ? gather() : supervise();
  } catch (const std::exception& error) {
    end(control::Error::from(error));
  }
  if (!ended_ && notices_.is_due()) lines_.broadcast(notice_);
}

void Coordinator::take(const std::string& id, control::Message message) {
  using namespace control;
  const auto is_current = [&](const auto& sent) { return sent.generation == roster_.generation; };
  std::visit(Overloaded{[&](Hello& hello) { admit(std::move(hello)); },
                        [&](Pulse& pulse) { take_pulse(id, pulse); },
                        [&](Offer& offer) {
                          if (is_current(offer)) board_.add(std::move(offer));
                        },
                        [&](Question& question) {
                          if (is_current(question)) board_.add(std::move(question));
                        },
                        [&](Result& result) {
                          if (is_current(result)) results_[result.rank] = std::move(result.value);
                        },
                        [](auto& /*for_others*/) {}},
             message);
}

void Coordinator::admit(control::Hello hello) {
  const std::string id = hello.machine.id;
  if (const auto known = roster_.index_of(id)) {
    if (roster_.machines[*known].lost) turn_away(id, std::string(control::kLeftBehind));
    if (roster_.generation == 0) roster_.machines[*known] = std::move(hello.machine);
    return;
  }
  const auto objection = objection_to(hello, in_.launch, roster_, in_.folder);
  if (objection && (roster_.generation > 0 || hello.machine.node < 0)) {
    turn_away(id, *objection);
    return;
  }
  if (objection && !refusal_)
    std::tie(refusal_, refused_at_) = std::tuple(objection, in_.clock.now());
  roster_.machines.push_back(std::move(hello.machine));
  notices_.make_due();
  if (roster_.generation == 0) return;

  // Its own --node-rank or not, a machine that comes later can only stand by.
  roster_.make_standby(static_cast<int>(roster_.machines.size()) - 1);
  fill_in_addresses();
  if (!losses_.empty()) return;  // The next generation will announce it.
  lines_.broadcast(control::Seating{roster_, {roster_.machines.back().name() + " has joined"}});
}

void Coordinator::turn_away(const std::string& id, const std::string& reason) {
  using enum control::Error::Kind;
  lines_.send(id,
              control::End{.error = {reason, reason == control::kLeftBehind ? loss : bad_input}});
  lines_.drop(id);
}

void Coordinator::take_pulse(const std::string& id, const control::Pulse& pulse) {
  const std::optional<int> machine = roster_.index_of(id);
  if (!machine || roster_.machines[*machine].lost || roster_.generation == 0) return;
  if (pulse.stop_signal != 0 && notice_.stop_signal == 0) {
    notice_.stop_signal = pulse.stop_signal;
    notices_.make_due();
  }
  for (const control::Status& status : pulse.ranks) {
    if (roster_.places[status.rank].since != status.since) continue;
    if (ranks_[status.rank].progress != status.progress) last_progress_ = in_.clock.now();
    ranks_[status.rank] = status;
  }
}

// A host's name often leads to loopback on the host itself. The others' route shows the real one.
void Coordinator::fill_in_addresses() {
  for (Machine& machine : roster_.machines) {
    if (machine.address.empty()) machine.address = "127.0.0.1";
    if (is_loopback(machine.address) && !lines_.own_address().empty()) {
      machine.address = lines_.own_address();
    }
  }
}

void Coordinator::gather() {
  const Launch& launch = in_.launch;
  std::erase_if(roster_.machines, [&](const Machine& machine) {
    if (!lines_.trouble(machine.id, launch.timeouts.silence)) return false;
    lines_.drop(machine.id);  // It may call again.
    return true;
  });
  const std::vector<int> missing = missing_nodes(roster_, launch.site.nodes);
  if (refusal_ && (missing.empty() || in_.clock.now() - refused_at_ > kCourtesySeconds)) {
    throw InputError("{}", *refusal_);
  }
  notice_.awaited = missing.empty() ? "" : name_numbers("node", missing);
  if (!missing.empty()) return;

  // As unsigned numbers, the standbys' come last.
  std::ranges::stable_sort(roster_.machines, std::less<unsigned>(), &Machine::node);
  fill_in_addresses();
  roster_.place(launch.ranks);
  roster_.job = random_name(16);
  roster_.started = wall_seconds();
  if (in_.folder != nullptr) in_.folder->open(roster_.job);
  // A folder that takes no claims is found out now, and not when the model is to be committed.
  if (!claim_next(roster_)) throw Failure("{}", control::kLeftBehind);
  owns_folder_ = !launch.site.rendezvous;
  in_.duties.prepare();
  last_progress_ = in_.clock.now();
  lines_.broadcast(control::Seating{roster_, describe_machines(roster_)});
}

void Coordinator::supervise() {
  if (losses_.empty() && std::ssize(results_) == in_.launch.ranks) {
    finish();
    return;
  }
  if (!find_lost_machines()) return;
  if (losses_.empty()) find_stall();
  const std::vector<int> lost = find_lost_ranks();
  if (!losses_.empty()) {
    start_generation(lost);
    return;
  }
  for (const auto& [rank, status] : ranks_) {
    if (status.error.kind == control::Error::Kind::bad_input) status.error.raise();
    if (!status.error.text.empty()) throw Failure("rank {}: {}", rank, status.error.text);
  }
  for (control::Answer& answer : board_.take_answers()) {
    const std::string id = roster_.machine_of(answer.rank).id;
    lines_.send(id, std::move(answer));
  }
  list_ranks();
}

// False while a successor is still waiting for the others to call.
bool Coordinator::find_lost_machines() {
  const double timeout = in_.launch.timeouts.silence;
  const double waited = in_.clock.now() - started_;
  bool all_accounted_for = losses_.empty() || waited > kSuccessorsDelay || !rival_possible_;
  for (int index = 0; index < std::ssize(roster_.machines); ++index) {
    Machine& machine = roster_.machines[index];
    if (machine.lost) continue;
    std::optional<std::string> trouble = lines_.trouble(machine.id, timeout);
    if (!lines_.has(machine.id)) {
      if (waited > 2 * timeout) trouble = "it did not find the new coordinator";
      all_accounted_for &= trouble.has_value();
    }
    if (!trouble) continue;
    losses_.push_back(control::describe_loss(roster_, index, *trouble));
    machine.lost = true;
    rival_possible_ |= machine.spares > 0;
    // Should it wake. With a folder, it finds out there what became of the job.
    if (in_.folder == nullptr)
      lines_.send(machine.id, control::End{.error = {losses_.back(), control::Error::Kind::loss}});
    lines_.drop(machine.id);
  }
  return all_accounted_for;
}

// If some ranks wait and the others neither wait nor compute, those others are stuck.
void Coordinator::find_stall() {
  const double timeout = in_.launch.timeouts.stall;
  if (in_.clock.now() - last_progress_ < timeout) return;
  if (std::ranges::all_of(ranks_, [](const auto& entry) { return entry.second.waiting; })) {
    losses_.push_back(fmt::format("every rank has been waiting for {:g} s", timeout));
    throw Loss("{}: a link between them is cut, or a GPU hangs; if they are only slow, raise {}",
               losses_.back(), "--stall-timeout");
  }
  for (auto& [rank, status] : ranks_) {
    if (status.waiting) continue;
    status.loss = fmt::format("is stuck: it has been in {} for {:g} s", status.operation, timeout);
  }
}

std::vector<int> Coordinator::find_lost_ranks() {
  std::vector<int> lost;
  for (int rank = 0; rank < in_.launch.ranks; ++rank) {
    const auto status = ranks_.find(rank);
    if (roster_.machine_of(rank).lost) {
      lost.push_back(rank);
    } else if (status != ranks_.end() && !status->second.loss.empty()) {
      lost.push_back(rank);
      losses_.push_back(fmt::format("rank {} (pid {} on {}) {}", rank, status->second.pid,
                                    roster_.machine_of(rank).host, status->second.loss));
    }
  }
  return lost;
}

// Losing an idle standby starts one too: it has taken this side for lost, and the claim bars it.
void Coordinator::start_generation(const std::vector<int>& lost) {
  Roster next = roster_;
  std::vector<std::string> news = operations();
  news.insert(news.begin(), fmt::format("warning: {}", fmt::join(losses_, "; ")));
  for (const int rank : lost) {
    if (!next.replace(rank)) {
      const bool overtaken = in_.folder != nullptr && in_.folder->has_left_out(roster_, in_.own_id);
      throw Loss("{}; {}", fmt::join(losses_, "; "),
                 overtaken ? control::kLeftBehind : control::kNoSpare);
    }
    news.push_back(fmt::format("a spare on {} takes rank {}", next.machine_of(rank).name(), rank));
  }
  if (!claim_next(std::move(next))) {
    throw Loss("{}; {}", fmt::join(losses_, "; "), control::kLeftBehind);
  }
  for (const int rank : lost) ranks_.erase(rank);
  board_ = {};
  results_.clear();
  losses_.clear();
  rival_possible_ = listed_ = false;
  if (in_.folder != nullptr) in_.folder->try_lock();  // A successor keeps new jobs out if it can.
  last_progress_ = in_.clock.now();
  lines_.broadcast(control::Seating{roster_, std::move(news)});
}

bool Coordinator::claim_next(Roster next) {
  next.generation += 1;
  const bool contested = in_.folder != nullptr && in_.launch.site.rendezvous;
  if (contested && !in_.folder->claim(next)) return false;
  roster_ = std::move(next);
  return true;
}

void Coordinator::list_ranks() {
  if (listed_ || in_.folder == nullptr || std::ssize(ranks_) < in_.launch.ranks) return;
  std::vector<int> pids;
  pids.reserve(ranks_.size());
  for (const auto& [rank, status] : ranks_) pids.push_back(status.pid);
  in_.folder->list_ranks(roster_, pids);
  listed_ = true;
}

void Coordinator::finish() {
  if (!claim_next(roster_)) throw Failure("{}", control::kLeftBehind);
  notice_.finishing = true;
  lines_.broadcast(notice_);
  control::End success;
  for (auto& [rank, result] : results_) success.results.push_back(std::move(result));
  in_.duties.finish(success.results);
  in_.duties.tidy();
  if (in_.folder != nullptr) in_.folder->close(roster_.job);
  owns_folder_ = false;
  ended_ = true;
  lines_.broadcast(success);
}

void Coordinator::end(control::Error error) {
  if (std::exchange(ended_, true)) return;
  const bool lost_touch = !losses_.empty() || std::ranges::any_of(ranks_, [](const auto& entry) {
    return entry.second.operation.ends_with(control::kBrokenLink);
  });
  lines_.broadcast(control::End{.error = std::move(error),
                                .news = lost_touch ? operations() : std::vector<std::string>()});
  if (in_.folder == nullptr || roster_.generation == 0 || rival_possible_) return;
  owns_folder_ = !in_.folder->is_closed(roster_.job) && !in_.folder->newer_than(roster_);
}

std::vector<std::string> Coordinator::operations() const {
  std::vector<control::Status> statuses;
  statuses.reserve(ranks_.size());
  for (const auto& [rank, status] : ranks_) statuses.push_back(status);
  return control::describe_operations(std::move(statuses));
}

void Coordinator::retire() {
  const double deadline = steady_seconds() + kCourtesySeconds;
  poll_until([&] {
    lines_.receive();
    return !ended_ || lines_.all_have_hung_up() || steady_seconds() > deadline;
  });
  if (!owns_folder_) return;
  in_.duties.tidy();
  if (in_.folder != nullptr) in_.folder->close(roster_.job);
}

}  // namespace shardwright
