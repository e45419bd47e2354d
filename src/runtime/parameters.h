#pragma once

#include "comm/rows.h"
#include "layers/unit.h"
#include "layout/shard.h"
#include "model/model_source.h"

namespace shardwright {

/// A rank's weights and gradients: the fp32 rows that it keeps, and the Weights that ops use. They
/// are the same memory unless bf16 or ZeRO sets them apart.
class Parameters {
 public:
  /// The values are undefined until they are loaded.
  Parameters(const ModelSpec& model, Shard shard, at::TensorOptions options);

  /// Reads this rank's bytes alone. With no stored weights, draws them from the seed, as a function
  /// of each element's name and place in its full tensor.
  void load(const ModelSource& source, uint64_t seed);
  /// Forgets all but the kept values, as after changing them or abandoning a step.
  void reset();

  const Shard& shard() const { return shard_; }
  Weights& weights() { return weights_; }

  // The kept rows, and boxes of them. Ask for a gradient only once ops have finished adding to it.
  const at::Tensor& values(WeightId id) const { return kept_.at(id).values; }
  const at::Tensor& gradient(WeightId id);
  at::Tensor values(const Cell& cell) const { return cell_of(values(cell.weight), cell); }
  at::Tensor gradient(const Cell& cell) { return cell_of(gradient(cell.weight), cell); }
  static at::Tensor cell_of(const at::Tensor& kept_rows, const Cell& cell);

  /// For a sharded weight. It may keep `rows` itself.
  void add_gradient(WeightId id, const at::Tensor& rows);
  void drop_gradients();
  /// Call it after changing the kept values. It drops their gradient.
  void mark_updated(WeightId id);

  // Ops cannot use a sharded weight until its ZeRO group has gathered it.
  bool lacks_values(WeightId id) const { return !kept_.at(id).gathered; }
  Incoming gather_values(WeightId id, Communicator& group);
  void set_values(WeightId id, at::Tensor whole);
  void drop_transient_values(WeightId id);
  /// Kept values may lie inside a gather's output, which an abandoned gather leaves undefined.
  void undo_gathers();

  /// This rank's term of the squared gradient norm, in which each element counts once.
  at::Tensor owned_gradient_squares(const Kernels& kernels);

  // Each rank writes the cells that it owns, so together they fill the files.
  void save_values(const TensorFiles& files) const;
  void save_gradients(const TensorFiles& files);

 private:
  struct Kept {
    at::Tensor values;
    at::Tensor gradient;
    at::Tensor sent;  // A copy of the values, while they are being gathered.
    bool gathered = false;
  };

  void allocate(WeightId id, const Shard::Buffer& buffer);

  const ModelSpec& model_;
  at::TensorOptions options_;
  Shard shard_;
  std::map<WeightId, Kept> kept_;
  Weights weights_;
};

}  // namespace shardwright
