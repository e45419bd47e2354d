#include "infer/packed_weights.h"

#include <ATen/ops/zeros.h>
#include <fcntl.h>

#include "runtime/box_io.h"

namespace shardwright {
namespace {

using at::Tensor;

constexpr int64_t kElementsAtOnce = 1 << 20;

Format format_of(const ServingJob& serving, WeightId id) {
  const ModelSource& source = serving.job.source;
  const ModelSpec& model = source.spec;
  const EmbeddingSpec& embedding = std::get<EmbeddingSpec>(model.units.front());
  // A router is small, and an error in it would send tokens to other experts.
  const auto routes = [id](const UnitSpec& unit) {
    const auto* experts = std::get_if<ExpertsSpec>(&unit);
    return experts != nullptr && experts->router == id;
  };
  if (serving.quantized && id != embedding.positions && std::ranges::none_of(model.units, routes)) {
    // Four bits cost the vocabulary's tables more accuracy than any layer.
    const bool is_table =
        id == embedding.tokens || id == std::get<HeadSpec>(model.units.back()).output;
    return is_table ? Format::int8 : *serving.quantized;
  }
  for (const WeightSpec::Segment& segment : model.weights[id].segments) {
    if (source.weights && (*source.weights)[segment.tensor].type != source.stored_type)
      return Format::f32;
  }
  return source.stored_type == "BF16"  ? Format::bf16
         : source.stored_type == "F16" ? Format::f16
                                       : Format::f32;
}

// A stack has a matrix for each of the rank's experts.
int64_t matrices_in(const ModelSpec& model, const Shard& shard, WeightId id) {
  const WeightSpec& weight = model.weights[id];
  if (!weight.of_experts) return 1;
  const auto expert_of = [&](const Cell& cell) {
    return std::ranges::find(weight.segments, cell.tensor, &WeightSpec::Segment::tensor)->expert;
  };
  return expert_of(shard.cells_of(id).back()) - expert_of(shard.cells_of(id).front()) + 1;
}

PackedMatrix shape_of(const ServingJob& serving, const Shard& shard, WeightId id) {
  return {format_of(serving, id),
          shard.buffers.at(id).rows / matrices_in(serving.job.source.spec, shard, id),
          shard.cells_of(id).front().box.columns};
}

// Those of a weight's local `rows` that exist, at the full tensor's `columns`, padded with zeros.
Tensor read_rows(const Job& job, std::span<const Cell> cells, Range rows, Range columns) {
  Tensor values = at::zeros({rows.size(), columns.size()});
  for (const Cell& cell : cells) {
    const Range local = cell.local.rows.within(rows);
    if (local.empty()) continue;
    const TensorSpec& tensor = job.source.spec.tensors[cell.tensor];
    const Box box{local.shifted(cell.box.rows.begin - cell.local.rows.begin),
                  columns.within({0, tensor.columns})};
    const Tensor target =
        values.narrow(0, local.begin - rows.begin, local.size()).narrow(1, 0, box.columns.size());
    if (job.source.weights) {
      read_box((*job.source.weights)[cell.tensor], tensor, box, target);
    } else {
      draw_box(job.seed, tensor, box, target);
    }
  }
  return values;
}

// Fills a matrix of the given shape from the cells' rows, starting at `first_row`.
PackedMatrix load_matrix(const Job& job, std::span<const Cell> cells, int64_t first_row,
                         PackedMatrix matrix, at::Device device) {
  matrix.allocate(device);
  // A GPU's host has memory to spare, and more cores to keep busy.
  const int64_t elements = device.is_cpu() ? kElementsAtOnce : 16 * kElementsAtOnce;
  const int64_t at_once = divide_up(elements, kPanelRows * matrix.depth());
  for (int64_t panel = 0; panel < matrix.panels(); panel += at_once) {
    const Range rows{panel * kPanelRows, std::min(panel + at_once, matrix.panels()) * kPanelRows};
    matrix.pack(panel, read_rows(job, cells, rows.shifted(first_row), matrix.stored));
  }
  return matrix;
}

std::vector<PackedMatrix> load_experts(const ServingJob& serving, const Shard& shard, WeightId id,
                                       at::Device device) {
  const PackedMatrix shape = shape_of(serving, shard, id);
  const std::span<const Cell> cells = shard.cells_of(id);
  std::vector<PackedMatrix> experts;
  for (int64_t first = 0; first < shard.buffers.at(id).rows; first += shape.rows) {
    const auto own = std::ranges::equal_range(cells, first / shape.rows, {}, [&](const Cell& cell) {
      return cell.local.rows.begin / shape.rows;
    });
    experts.push_back(load_matrix(serving.job, own, first, shape, device));
  }
  return experts;
}

// A GPU that shares the host's memory cannot take it from the page cache.
void release_file_pages(const ModelSource& source) {
  for (const StoredTensor& tensor : source.weights.value_or(TensorFiles())) {
    posix_fadvise(tensor.file->descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

}  // namespace

int64_t packed_bytes(const ServingJob& serving, const Shard& shard) {
  int64_t bytes = 0;
  for (const auto& [id, buffer] : shard.buffers) {
    const ModelSpec& model = serving.job.source.spec;
    bytes += model.is_matrix(id)
                 ? matrices_in(model, shard, id) * shape_of(serving, shard, id).bytes()
                 : 4 * buffer.rows;
  }
  return bytes;
}

Weights load_packed_weights(const ServingJob& serving, const Shard& shard, at::Device device) {
  Weights weights;
  for (const auto& [id, buffer] : shard.buffers) {
    Weight& weight = weights.try_emplace(id, buffer.rows, buffer.columns, device).first->second;
    if (buffer.of_experts) {
      weight.packed_experts = load_experts(serving, shard, id, device);
    } else if (serving.job.source.spec.is_matrix(id)) {
      weight.packed =
          load_matrix(serving.job, shard.cells_of(id), 0, shape_of(serving, shard, id), device);
    } else {
      weight.set_values(
          read_rows(serving.job, shard.cells_of(id), {0, buffer.rows}, {0, 1}).to(device));
    }
  }
  if (!device.is_cpu()) release_file_pages(serving.job.source);
  return weights;
}

}  // namespace shardwright
