#include "comm/communicator.h"

#include <fmt/ranges.h>

#include <array>
#include <numeric>

#include "base/error.h"
#include "base/range.h"

namespace shardwright {
namespace {

using Kind = Collective::Kind;

constexpr std::array<std::string_view, 5> kNames = {"all_reduce", "all_gather", "reduce_scatter",
                                                    "all_to_all", "broadcast"};

struct Finished : Operation {
  bool poll() override { return true; }
  void wait() override {}
};

struct Solo : Communicator {
  Solo() : Communicator(0, 1) {}
  Handle start(Collective collective) override {
    if (!collective.output.is_same(collective.input)) {
      collective.output.view(-1).copy_(collective.input.view(-1));
    }
    return std::make_unique<Finished>();
  }
  Handle start(std::vector<Message> /*messages*/) override { return std::make_unique<Finished>(); }
};

void check(std::string_view name, const at::Tensor& tensor, const Counts& counts, int members) {
  if (!tensor.is_contiguous()) throw Failure("{}: the tensor must be contiguous", name);
  if (counts.empty()) return;
  if (std::ssize(counts) != members ||
      std::reduce(counts.begin(), counts.end()) != tensor.numel()) {
    throw Failure("{}: the counts {} must divide {} elements among {} members", name, counts,
                  tensor.numel(), members);
  }
}

void check_own_part(std::string_view name, const at::Tensor& part, int64_t count) {
  if (part.numel() == count) return;
  throw Failure("{}: this member's count is {}, but its tensor has {}", name, count, part.numel());
}

int64_t elements_sent_by(int member, int members, const Collective& collective) {
  const int64_t elements = collective.input.numel();
  const int others = members - 1;
  if (collective.kind == Kind::all_gather) return elements * others;
  if (collective.kind == Kind::broadcast) return member == collective.root ? elements * others : 0;
  if (collective.kind == Kind::all_reduce) {  // A reduce-scatter, and then an all-gather.
    const int64_t own = even_part(elements, members, member).size();
    return elements - own + own * others;
  }
  return elements - collective.input_counts.at(member);
}

}  // namespace

std::string_view name_of(Kind kind) { return kNames[static_cast<size_t>(kind)]; }

Handle Communicator::all_reduce(const at::Tensor& tensor) {
  return run({.kind = Kind::all_reduce, .input = tensor, .output = tensor});
}

Handle Communicator::broadcast(const at::Tensor& tensor, int root) {
  return run({.kind = Kind::broadcast, .input = tensor, .output = tensor, .root = root});
}

Handle Communicator::all_gather(const at::Tensor& output, const at::Tensor& input, Counts counts) {
  check_own_part("all_gather", input, counts.at(index_));
  return run({Kind::all_gather, input, output, {}, std::move(counts)});
}

Handle Communicator::reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                                    Counts counts) {
  check_own_part("reduce_scatter", output, counts.at(index_));
  return run({Kind::reduce_scatter, input, output, std::move(counts), {}});
}

Handle Communicator::all_to_all(const at::Tensor& output, const at::Tensor& input,
                                Counts output_counts, Counts input_counts) {
  return run({Kind::all_to_all, input, output, std::move(input_counts), std::move(output_counts)});
}

Handle Communicator::run(Collective collective) {
  const std::string_view name = name_of(collective.kind);
  check(name, collective.input, collective.input_counts, size_);
  check(name, collective.output, collective.output_counts, size_);
  if (size_ > 1) count(name, collective.input, elements_sent_by(index_, size_, collective));
  return start(std::move(collective));
}

Handle Communicator::post(std::vector<Message> messages) {
  for (const Message& message : messages) {
    check("post", message.tensor, {}, size_);
    if (message.peer < 0 || message.peer >= size_ || message.peer == index_) {
      throw Failure("post: member {} of {} has no peer {}", index_, size_, message.peer);
    }
    if (message.direction == Message::Direction::send) {
      count("send", message.tensor, message.tensor.numel());
    }
  }
  return start(std::move(messages));
}

void Communicator::count(std::string_view name, const at::Tensor& tensor, int64_t elements_sent) {
  Traffic& traffic = traffic_[name];
  traffic.calls += 1;
  traffic.bytes += static_cast<int64_t>(tensor.nbytes());
  traffic.sent += elements_sent * tensor.element_size();
}

std::unique_ptr<Communicator> make_solo_communicator() { return std::make_unique<Solo>(); }

}  // namespace shardwright
