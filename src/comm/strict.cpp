#include "comm/strict.h"

#include <cmath>

namespace shardwright {
namespace {

// Keeps results back until they are awaited.
class Withheld : public Operation {
 public:
  /// Poisons `output`, and returns the stand-in that the real operation should fill.
  at::Tensor withhold(const at::Tensor& output) {
    results_.emplace_back(output, output.clone());
    output.fill_(output.is_floating_point() ? at::Scalar(NAN) : at::Scalar(-1));
    return results_.back().second;
  }

  bool poll() override { return true; }
  void wait() override {
    for (const auto& [output, result] : results_) output.copy_(result);
    results_.clear();
  }

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> results_;
};

class Strict : public Communicator {
 public:
  explicit Strict(std::unique_ptr<Communicator> inner)
      : Communicator(inner->index(), inner->size()), inner_(std::move(inner)) {}

 protected:
  Handle start(Collective collective) override {
    auto operation = std::make_unique<Withheld>();
    const bool in_place = collective.output.is_same(collective.input);
    collective.output = operation->withhold(collective.output);
    if (in_place) collective.input = collective.output;
    inner_->run(std::move(collective))->wait();
    return operation;
  }

  Handle start(std::vector<Message> messages) override {
    auto operation = std::make_unique<Withheld>();
    for (Message& message : messages) {
      if (message.direction == Message::Direction::receive) {
        message.tensor = operation->withhold(message.tensor);
      }
    }
    inner_->post(std::move(messages))->wait();
    return operation;
  }

 private:
  std::unique_ptr<Communicator> inner_;
};

}  // namespace

std::unique_ptr<Communicator> make_strict(std::unique_ptr<Communicator> inner) {
  return std::make_unique<Strict>(std::move(inner));
}

}  // namespace shardwright
