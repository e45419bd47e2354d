#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <string_view>
#include <vector>

namespace shardwright {

/// Communication in flight. It owns its tensors, which must be left alone until it is awaited.
class Operation {
 public:
  virtual ~Operation() = default;
  /// Makes progress without blocking. Once this is true, `wait` returns at once.
  virtual bool poll() = 0;
  virtual void wait() = 0;
  /// May return while sends that were posted with the receives are still on their way.
  virtual void wait_for_outputs() { wait(); }
};

using Handle = std::unique_ptr<Operation>;

/// A number of elements for each member. They may differ, and may be zero.
using Counts = std::vector<int64_t>;

struct Collective {
  enum class Kind { all_reduce, all_gather, reduce_scatter, all_to_all, broadcast };

  Kind kind = Kind::all_reduce;
  at::Tensor input;
  at::Tensor output;  ///< The same tensor as `input`, for those that work in place.
  Counts input_counts;
  Counts output_counts;
  int root = 0;
};

std::string_view name_of(Collective::Kind kind);

struct Message {
  enum class Direction { send, receive };

  Direction direction = Direction::send;
  int peer = 0;  ///< An index within the group.
  at::Tensor tensor;
};

/// What this rank has put into operations of one kind.
struct Traffic {
  int64_t calls = 0;
  int64_t bytes = 0;
  /// The bytes that leave this rank if every part goes straight to each member that needs it. A
  /// ring or a tree spreads the same total differently over the group.
  int64_t sent = 0;
};

/// A group of ranks. Tensors are contiguous, and reductions are sums.
///
/// Every transport keeps NCCL's contract, so what runs on CPUs cannot hang on GPUs: there are no
/// tags and no buffering, operations match in the order of issue, and sends and receives that must
/// progress together are posted together.
class Communicator {
 public:
  Communicator(int index, int size) : index_(index), size_(size) {}
  virtual ~Communicator() = default;

  int index() const { return index_; }
  int size() const { return size_; }

  [[nodiscard]] Handle all_reduce(const at::Tensor& tensor);
  [[nodiscard]] Handle broadcast(const at::Tensor& tensor, int root);
  [[nodiscard]] Handle all_gather(const at::Tensor& output, const at::Tensor& input, Counts counts);
  [[nodiscard]] Handle reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                                      Counts counts);
  [[nodiscard]] Handle all_to_all(const at::Tensor& output, const at::Tensor& input,
                                  Counts output_counts, Counts input_counts);
  /// What the five above come down to.
  [[nodiscard]] Handle run(Collective collective);
  [[nodiscard]] Handle post(std::vector<Message> messages);

  /// By the name of the collective, or "send". A group of one has none.
  const std::map<std::string_view, Traffic>& traffic() const { return traffic_; }

 protected:
  // All that a transport implements. The arguments have been checked.
  virtual Handle start(Collective collective) = 0;
  virtual Handle start(std::vector<Message> messages) = 0;

 private:
  void count(std::string_view name, const at::Tensor& tensor, int64_t elements_sent);

  int index_;
  int size_;
  std::map<std::string_view, Traffic> traffic_;
};

/// A group of one rank, which needs no transport.
std::unique_ptr<Communicator> make_solo_communicator();

}  // namespace shardwright
