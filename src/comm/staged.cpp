#include "comm/staged.h"

#include <cmath>

namespace shardwright {
namespace {

enum class Purpose { strict, through_host };

class Copies : public Operation {
 public:
  explicit Copies(Purpose purpose) : purpose_(purpose) {}

  at::Tensor for_input(const at::Tensor& input) const {
    return purpose_ == Purpose::through_host
               ? input.to(at::kCPU, input.scalar_type(), false, /*copy=*/true)
               : input.clone();
  }

  at::Tensor for_output(const at::Tensor& output) {
    results_.emplace_back(output, for_input(output));
    if (purpose_ == Purpose::strict) {
      output.fill_(output.is_floating_point() ? at::Scalar(NAN) : at::Scalar(-1));
    }
    return results_.back().second;
  }

  bool poll() override { return true; }
  void wait() override {
    for (const auto& [output, result] : results_) output.copy_(result);
    results_.clear();
  }

 private:
  Purpose purpose_;
  std::vector<std::pair<at::Tensor, at::Tensor>> results_;
};

class Staged : public Communicator {
 public:
  Staged(std::unique_ptr<Communicator> inner, Purpose purpose)
      : Communicator(inner->index(), inner->size()), inner_(std::move(inner)), purpose_(purpose) {}

 protected:
  Handle start(Collective collective) override {
    auto copies = std::make_unique<Copies>(purpose_);
    const bool in_place = collective.output.is_same(collective.input);
    if (!in_place) collective.input = copies->for_input(collective.input);
    collective.output = copies->for_output(collective.output);
    if (in_place) collective.input = collective.output;
    inner_->run(std::move(collective))->wait();
    return copies;
  }

  Handle start(std::vector<Message> messages) override {
    auto copies = std::make_unique<Copies>(purpose_);
    for (auto& [direction, peer, tensor] : messages) {
      tensor = direction == Message::Direction::send ? copies->for_input(tensor)
                                                     : copies->for_output(tensor);
    }
    inner_->post(std::move(messages))->wait();
    return copies;
  }

 private:
  std::unique_ptr<Communicator> inner_;
  Purpose purpose_;
};

}  // namespace

std::unique_ptr<Communicator> make_strict(std::unique_ptr<Communicator> inner) {
  return std::make_unique<Staged>(std::move(inner), Purpose::strict);
}

std::unique_ptr<Communicator> through_host(std::unique_ptr<Communicator> inner) {
  return std::make_unique<Staged>(std::move(inner), Purpose::through_host);
}

}  // namespace shardwright
