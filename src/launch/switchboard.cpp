#include "launch/switchboard.h"

#include "base/log.h"
#include "launch/net/sockets.h"

namespace shardwright {
namespace {

constexpr double kSecondsToSayHello = 10;
constexpr int kMostStrangers = 256;  // So that they cannot use up this process's descriptors.

}  // namespace

Channel Switchboard::connect_locally() {
  auto [mine, theirs] = socket_pair();
  lines_.push_back({Channel(std::move(mine)), "", clock_.now()});
  return Channel(std::move(theirs));
}

void Switchboard::add_interests(std::vector<pollfd>& interests) const {
  if (listener_ != nullptr) interests.push_back({listener_->get(), POLLIN});
  for (const Line& line : lines_) interests.push_back(line.channel.interest());
}

void Switchboard::accept_callers() {
  for (int count = 0; listener_ != nullptr && count < kMostStrangers / 8; ++count) {
    std::optional<Descriptor> socket = accept_from(*listener_);
    if (!socket) return;
    std::string caller = remote_end(socket->get()).host;
    lines_.push_back(
        {{std::move(*socket), token_, Channel::Side::host}, std::move(caller), clock_.now()});
  }
}

// The oldest go first.
void Switchboard::drop_strangers() {
  auto strangers = std::ranges::count(lines_, "", &Line::id);
  lines_.remove_if([&](Line& line) {
    if (!line.id.empty()) return false;
    if (line.channel.state() == Channel::State::refused && complaints_.is_due()) {
      log_warning("refused a caller from {}: {}", line.caller, line.channel.reason());
    }
    if (strangers-- > kMostStrangers || clock_.now() - line.heard > kSecondsToSayHello) {
      line.channel.hang_up();
    }
    return line.channel.is_over();
  });
}

std::vector<std::pair<std::string, control::Message>> Switchboard::receive() {
  accept_callers();
  std::vector<std::pair<std::string, control::Message>> messages;
  for (Line& line : lines_) {
    while (auto message = control::receive(line.channel)) {
      line.heard = clock_.now();
      if (const auto* hello = std::get_if<control::Hello>(&*message); hello && line.id.empty()) {
        drop(hello->machine.id);  // It has called again.
        line.id = hello->machine.id;
        const std::string reached = local_end(line.channel.socket()).host;
        if (own_address_.empty() && !is_loopback(reached)) own_address_ = reached;
      }
      messages.emplace_back(line.id, std::move(*message));
    }
  }
  drop_strangers();
  return messages;
}

void Switchboard::send(const std::string& id, control::Message message) {
  const auto line = std::ranges::find(lines_, id, &Line::id);
  if (line != lines_.end()) control::send(line->channel, std::move(message));
}

void Switchboard::broadcast(const control::Message& message) {
  for (Line& line : lines_) {
    if (!line.id.empty()) control::send(line.channel, message);
  }
}

void Switchboard::drop(const std::string& id) {
  lines_.remove_if([&](Line& line) {
    if (line.id == id) line.channel.hang_up();
    return line.id == id;
  });
}

const Switchboard::Line* Switchboard::find(const std::string& id) const {
  const auto line = std::ranges::find(lines_, id, &Line::id);
  return line == lines_.end() ? nullptr : &*line;
}

std::optional<std::string> Switchboard::trouble(const std::string& id, double timeout) const {
  const Line* line = find(id);
  if (line == nullptr) return std::nullopt;
  return control::trouble_on(line->channel, clock_.now() - line->heard, timeout);
}

bool Switchboard::all_have_hung_up() const {
  return std::ranges::all_of(
      lines_, [](const Line& line) { return line.id.empty() || line.channel.is_over(); });
}

}  // namespace shardwright
