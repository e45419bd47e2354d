#include "launch/messages.h"

#include <map>

#include "base/wire.h"

namespace shardwright::control {

Error Error::from(const std::exception& thrown) {
  if (dynamic_cast<const InputError*>(&thrown) != nullptr) return {thrown.what(), Kind::bad_input};
  return {thrown.what(),
          dynamic_cast<const Loss*>(&thrown) != nullptr ? Kind::loss : Kind::failure};
}

void Error::raise() const {
  if (kind == Kind::bad_input) throw InputError("{}", text);
  if (kind == Kind::loss) throw Loss("{}", text);
  if (!text.empty()) throw Failure("{}", text);
}

void send(Channel& channel, Message message) { channel.send(to_bytes(std::move(message))); }

std::optional<Message> receive(Channel& channel) {
  const std::optional<std::string> bytes = channel.receive();
  if (!bytes) return std::nullopt;
  return from_bytes<Message>(*bytes);
}

std::vector<std::string> describe_operations(std::vector<Status> ranks) {
  std::ranges::sort(ranks, {}, &Status::rank);
  std::map<std::string, std::vector<int>> by_operation;
  for (const Status& status : ranks) {
    by_operation[(status.waiting ? "waiting in " : "in ") + status.operation].push_back(
        status.rank);
  }
  std::vector<std::string> lines;
  lines.reserve(by_operation.size());
  for (const auto& [operation, members] : by_operation) {
    lines.push_back(fmt::format("  {}: last seen {}", name_numbers("rank", members), operation));
  }
  return lines;
}

std::optional<std::string> trouble_on(const Channel& channel, double silence, double timeout) {
  if (channel.is_over()) return channel.reason();
  if (silence <= timeout) return std::nullopt;
  return fmt::format("it is frozen or cut off, and has been silent for {:g} s", timeout);
}

std::string describe_loss(const Roster& roster, int machine, std::string_view trouble) {
  const std::vector<int> ranks = roster.ranks_on(machine);
  return fmt::format("lost {}{}: {}", roster.machines[machine].name(),
                     ranks.empty() ? "" : " with " + name_numbers("rank", ranks), trouble);
}

}  // namespace shardwright::control
