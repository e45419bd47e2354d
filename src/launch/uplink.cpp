#include "launch/uplink.h"

#include <fmt/ranges.h>

#include "base/units.h"
#include "launch/net/token.h"
#include "launch/this_machine.h"

namespace shardwright {
namespace {

constexpr double kSecondsBetweenCalls = 0.2;
constexpr double kSecondsToAnswer = 3;

bool spares_suffice(Roster roster) {
  for (int rank = 0; rank < std::ssize(roster.places); ++rank) {
    if (roster.machine_of(rank).lost && !roster.replace(rank)) return false;
  }
  return true;
}

}  // namespace

Uplink::Uplink(const Launch& launch, const Duties& duties, const AwakeClock& clock)
    : launch_(launch), duties_(duties), clock_(clock), machine_(describe_this_machine(launch)) {
  if (launch.site.rendezvous) token_ = job_token() + launch.site.job;
  if (launch.folder) folder_.emplace(*launch.folder, machine_.id);
  if (launch.site.rendezvous) meeting_point_.emplace(launch);
  if (launch.site.node != 0) {
    call(next_to_call());
    return;
  }
  if (folder_) folder_->lock();
  if (meeting_point_) {
    listener_ = meeting_point_->listen();
    machine_.port = local_end(listener_->get()).port;
  }
  coordinate();
}

void Uplink::coordinate(Roster roster) {
  coordinator_.emplace(Coordinator::Surroundings{launch_, duties_, folder_ ? &*folder_ : nullptr,
                                                 clock_, machine_.id},
                       Switchboard(listener_ ? &*listener_ : nullptr, token_, clock_),
                       std::move(roster), losses_);
  channel_ = coordinator_->lines().connect_locally();
  send(control::Hello{machine_, launch_.facts});
}

// A standby may come after node 0's loss. The folder then names the successor, or a dead job's.
std::optional<Endpoint> Uplink::next_to_call() {
  const bool looks = launch_.site.node < 0 && folder_ && ++calls_ % 2 == 1;
  if (const auto successor = looks ? folder_->coordinator() : std::nullopt) {
    return Endpoint{successor->address, successor->port};
  }
  return meeting_point_->next();
}

void Uplink::call(const std::optional<Endpoint>& endpoint) {
  if (channel_) channel_->hang_up();
  channel_.reset();
  heard_ = clock_.now();
  std::optional<Descriptor> socket = endpoint ? start_connecting(*endpoint) : std::nullopt;
  if (!socket) {
    obstacle_ = endpoint ? system_error_text() : "its address is not known";
    return;
  }
  if (roster_.generation == 0) {
    machine_.address = local_end(socket->get()).host;  // The kernel has chosen the route.
    if (folder_) listener_ = meeting_point_->listen_as_successor(machine_.address);
    if (folder_) machine_.port = local_end(listener_->get()).port;
  }
  channel_.emplace(std::move(*socket), token_, Channel::Side::caller);
  send(control::Hello{machine_, launch_.facts});
}

void Uplink::add_interests(std::vector<pollfd>& interests) {
  if (channel_) interests.push_back(channel_->interest());
  if (coordinator_) coordinator_->lines().add_interests(interests);
}

void Uplink::send(control::Message message) {
  if (channel_) control::send(*channel_, std::move(message));
}

std::vector<control::Message> Uplink::receive() {
  if (coordinator_) coordinator_->advance();
  std::vector<control::Message> messages;
  while (auto message = channel_ ? control::receive(*channel_) : std::nullopt) {
    note(messages.emplace_back(std::move(*message)));
    if (std::holds_alternative<control::End>(messages.back())) return messages;
  }
  if (roster_.generation == 0) {
    keep_calling();
  } else if (!coordinator_) {
    const Timeouts& timeouts = launch_.timeouts;
    const auto trouble =
        !channel_ ? obstacle_
                  : control::trouble_on(*channel_, clock_.now() - heard_,
                                        notice_.finishing ? timeouts.stall : timeouts.silence);
    if (auto end = trouble ? replace_coordinator(*trouble) : std::nullopt) {
      messages.emplace_back(std::move(*end));
    }
  }
  return messages;
}

void Uplink::note(const control::Message& message) {
  heard_ = clock_.now();
  if (const auto* notice = std::get_if<control::Notice>(&message)) notice_ = *notice;
  const auto* seating = std::get_if<control::Seating>(&message);
  if (seating == nullptr) return;
  if (roster_.generation == 0 && folder_) folder_->remove_mark();
  roster_ = seating->roster;
  losses_.clear();
  called_ = roster_.coordinator();
}

void Uplink::keep_calling() {
  using State = Channel::State;
  const State state = channel_ ? channel_->state() : State::closed;
  if (state == State::refused) {
    throw InputError(
        "cannot join the job at {}: {}; give every machine the same version, and the same "
        "SHARDWRIGHT_TOKEN or a copy of ~/.config/shardwright/token",
        meeting_point_->text(), channel_->reason());
  }
  std::string awaited = notice_.awaited;
  if (state != State::open) {
    const double since_call = clock_.now() - heard_;
    if (channel_ && state == State::closed) obstacle_ = channel_->reason();
    if (since_call > kSecondsToAnswer) obstacle_ = "it does not answer";
    if (since_call > (state == State::closed ? kSecondsBetweenCalls : kSecondsToAnswer)) {
      call(next_to_call());
    }
    if (!obstacle_.empty()) {
      awaited = fmt::format("node 0 at {} ({})", meeting_point_->text(), obstacle_);
    }
  }
  if (state == State::open && clock_.now() - heard_ > launch_.timeouts.silence) {
    awaited = "node 0, which has fallen silent";
  }
  if (awaited.empty()) return;
  if (clock_.now() > launch_.timeouts.joining) {
    throw Failure("gave up waiting for {} after {}; start it, or raise --join-timeout", awaited,
                  format_duration(launch_.timeouts.joining));
  }
  if (launch_.site.speaks() || clock_.now() > 30) waiting_.update("waiting for " + awaited);
}

// Every launcher goes down the same list, so those that can reach each other meet again.
std::optional<control::End> Uplink::replace_coordinator(const std::string& trouble) {
  losses_.push_back(control::describe_loss(roster_, called_, trouble));
  roster_.machines[called_].lost = true;
  notice_.finishing = false;
  if (folder_ && folder_->has_left_out(roster_, machine_.id)) {
    return abandon_job(control::kLeftBehind);
  }
  // The coordinator may have claimed a generation that it did not live to announce.
  if (auto newer = folder_ ? folder_->newer_than(roster_) : std::nullopt) {
    const size_t both_know = std::min(newer->machines.size(), roster_.machines.size());
    for (size_t index = 0; index < both_know; ++index) {
      newer->machines[index].lost |= roster_.machines[index].lost;
    }
    roster_ = std::move(*newer);
  }
  if (!folder_ || !spares_suffice(roster_)) return abandon_job(control::kNoSpare);

  called_ = roster_.coordinator();
  const Machine& next = roster_.machines[called_];
  if (launch_.site.manager.empty() || next.id == machine_.id) {
    log_warning("{}; {} is next to coordinate", losses_.back(), next.name());
  }
  if (next.id == machine_.id) {
    if (channel_) channel_->hang_up();
    coordinate(roster_);
  } else {
    call(Endpoint{next.address, next.port});
  }
  return std::nullopt;
}

control::End Uplink::abandon_job(std::string_view reason) {
  // With no spare elsewhere, the others cannot be going on without this machine's ranks.
  const bool all_is_over = folder_ && reason == control::kNoSpare &&
                           !folder_->is_closed(roster_.job) &&
                           !roster_.ranks_on(*roster_.index_of(machine_.id)).empty() &&
                           std::ranges::none_of(roster_.machines, [&](const Machine& other) {
                             return other.spares > 0 && other.id != machine_.id;
                           });
  if (all_is_over) folder_->close(roster_.job);
  // A coordinator that has hung up has ended. A silent one may still be there.
  using enum control::Error::Kind;
  const auto kind = channel_ && !channel_->is_over() ? loss : failure;
  return {.error = {fmt::format("{}; {}", fmt::join(losses_, "; "), reason), kind},
          .cut_off = true};
}

void Uplink::close() {
  if (channel_) channel_->hang_up();
  if (coordinator_) coordinator_->retire();
}

}  // namespace shardwright
