#include "schedule/add_transfers.h"

#include "schedule/simulator.h"

namespace shardwright {

Program add_transfers(Program program) {
  const Slots slots = simulate(program, {});

  std::vector<std::map<double, Post>> posts(program.positions());
  for (const auto& [producer, from] : slots) {
    const std::optional<Compute> consumer = consumer_of(program, producer);
    if (!consumer) continue;
    const int to = slots.at(*consumer).position;
    if (to == from.position) continue;
    posts[from.position][from.end].transfers.push_back({Transfer::Direction::send, to, *consumer});
    posts[to][from.end].transfers.push_back(
        {Transfer::Direction::receive, from.position, *consumer});
  }

  for (int position = 0; position < program.positions(); ++position) {
    std::vector<Action> merged;
    auto post = posts[position].begin();
    const auto post_until = [&](double time) {
      for (; post != posts[position].end() && post->first <= time; ++post) {
        merged.emplace_back(post->second);
      }
    };
    for (const Action& action : program.actions[position]) {
      const Slot& slot = slots.at(computes_of(action).front());
      post_until(slot.start);
      merged.push_back(action);
      post_until(slot.end);
    }
    program.actions[position] = std::move(merged);
  }
  return program;
}

}  // namespace shardwright
