#include "runtime/box_io.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include "base/random.h"

namespace shardwright {
namespace {

using at::Tensor;

constexpr int64_t kElementsAtOnce = 1 << 20;  // Bounds the buffer in which types are converted.

enum class Direction { read, write };

at::ScalarType scalar_type(const std::string& type) {
  return type == "BF16" ? at::kBFloat16 : type == "F16" ? at::kHalf : at::kFloat;
}

// Whole rows lie together in the file. Parts of rows take a call each.
void move_rows(Direction direction, const StoredTensor& stored, int64_t stored_width,
               int64_t first_element, const Tensor& buffer) {
  const int64_t size = buffer.element_size();
  const int64_t calls = buffer.size(1) == stored_width ? 1 : buffer.size(0);
  const int64_t bytes = buffer.numel() * size / calls;
  for (int64_t call = 0; call < calls; ++call) {
    const int64_t offset = stored.offset + (first_element + call * stored_width) * size;
    char* data = static_cast<char*>(buffer.data_ptr()) + call * bytes;
    if (direction == Direction::read) {
      stored.file->read_at(offset, data, bytes);
    } else {
      stored.file->write_at(offset, data, bytes);
    }
  }
}

void move_box(Direction direction, const StoredTensor& stored, const TensorSpec& tensor, Box box,
              Tensor matrix) {
  int64_t width = tensor.columns;
  if (tensor.form == TensorSpec::Form::transposed) {
    std::swap(box.rows, box.columns);
    matrix = matrix.t();
    width = tensor.rows;
  }
  int64_t row = box.rows.begin;
  for (const Tensor& rows : matrix.split(divide_up(kElementsAtOnce, box.columns.size()))) {
    const Tensor buffer = at::empty(rows.sizes(), scalar_type(stored.type));
    if (direction == Direction::write) buffer.copy_(rows);
    move_rows(direction, stored, width, row * width + box.columns.begin, buffer);
    if (direction == Direction::read) rows.copy_(buffer);
    row += rows.size(0);
  }
}

}  // namespace

void read_box(const StoredTensor& stored, const TensorSpec& tensor, const Box& box,
              const Tensor& matrix) {
  move_box(Direction::read, stored, tensor, box, matrix);
}

void write_box(const StoredTensor& stored, const TensorSpec& tensor, const Box& box,
               const Tensor& matrix) {
  move_box(Direction::write, stored, tensor, box, matrix);
}

void draw_box(uint64_t seed, const TensorSpec& tensor, const Box& box, const Tensor& matrix) {
  const RandomStream stream(seed, tensor.name);
  const Tensor host = matrix.is_cpu() ? matrix : at::empty(matrix.sizes());
  auto elements = host.accessor<float, 2>();
  at::parallel_for(0, box.rows.size(), 64, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = (box.rows.begin + row) * tensor.columns + box.columns.begin;
      for (int64_t column = 0; column < box.columns.size(); ++column) {
        elements[row][column] =
            tensor.initial_mean + tensor.initial_deviation * stream.normal(first + column);
      }
    }
  });
  if (!matrix.is_cpu()) matrix.copy_(host);
}

}  // namespace shardwright
