#include "schedule/add_transfers.h"

#include "schedule/simulator.h"

namespace shardwright {

Program add_transfers(Program program) {
  const std::map<Compute, Slot> slots = simulate(program, {});

  std::vector<std::map<double, Post>> posts(program.actions.size());
  for (const auto& [producer, from] : slots) {
    const auto consumer = slots.find(consumer_of(producer));
    if (consumer == slots.end() || consumer->second.position == from.position) continue;
    const int to = consumer->second.position;
    posts[from.position][from.end].transfers.push_back(
        {Transfer::Direction::send, to, consumer->first});
    posts[to][from.end].transfers.push_back(
        {Transfer::Direction::receive, from.position, consumer->first});
  }

  for (size_t position = 0; position < posts.size(); ++position) {
    std::vector<Action> merged;
    auto post = posts[position].begin();
    const auto post_until = [&](double time) {
      for (; post != posts[position].end() && post->first <= time; ++post) {
        merged.emplace_back(post->second);
      }
    };
    for (const Action& action : program.actions[position]) {
      const Slot& slot = slots.at(std::get<Compute>(action));
      post_until(slot.start);
      merged.push_back(action);
      post_until(slot.end);
    }
    program.actions[position] = std::move(merged);
  }
  return program;
}

}  // namespace shardwright
