#include "ops/packed_matrix.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "ops/cpu/simd_serving.h"
#include "ops/cpu/tasks.h"

namespace shardwright {
namespace {

using at::Tensor;

int width_of(Format format) {
  return with_format(format, []<Format kFormat>() { return Bits<kFormat>::kWidth; });
}

bool has_scales(Format format) { return width_of(format) < 16; }

}  // namespace

PackedMatrix::PackedMatrix(Format element_format, int64_t row_count, Range columns)
    : format(element_format),
      rows(row_count),
      stored{columns.begin / kBlockColumns * kBlockColumns,
             divide_up(columns.end, kBlockColumns) * kBlockColumns},
      used(columns.shifted(-stored.begin)) {}

int64_t PackedMatrix::bytes() const {
  return panels() * kPanelRows *
         (depth() * width_of(format) / 8 + (has_scales(format) ? 2 * blocks() : 0));
}

void PackedMatrix::allocate(at::Device device) {
  const auto options = c10::device(device);
  words =
      at::empty({panels(), depth() * width_of(format) / 32, kPanelRows}, options.dtype(at::kInt));
  scales = at::empty({panels(), has_scales(format) ? blocks() : 0, kPanelRows},
                     options.dtype(at::kHalf));
}

void PackedMatrix::pack(int64_t first_panel, const Tensor& values) const {
  const int64_t count = values.size(0) / kPanelRows;
  const Tensor new_words = at::empty({count, words.size(1), kPanelRows}, at::kInt);
  const Tensor new_scales = at::empty({count, scales.size(1), kPanelRows}, at::kHalf);
  const simd::Panels panels{format, blocks(), new_words.data_ptr(), new_scales.data_ptr()};
  for_each_task(count, [&](int64_t panel) {
    simd::pack_panel(panels, panel,
                     {values.data_ptr<float>() + panel * kPanelRows * depth(), depth()});
  });
  words.narrow(0, first_panel, count).copy_(new_words);
  scales.narrow(0, first_panel, count).copy_(new_scales);
}

Tensor PackedMatrix::unpack(const Tensor& indices) const {
  const Tensor panel = indices.div(kPanelRows, "floor");
  const Tensor lane = indices.remainder(kPanelRows);
  const auto rows_of = [&](const Tensor& all) {
    return all.transpose(1, 2).index({panel, lane}).contiguous();
  };
  Tensor values = rows_of(words);
  if (has_scales(format)) {
    const int width = width_of(format);
    values = values.unsqueeze(2)
                 .bitwise_right_shift(at::arange(0, 32, width, words.options()))
                 .bitwise_and_((1 << width) - 1)
                 .sub_(1 << (width - 1))
                 .view({indices.size(0), blocks(), kBlockColumns})
                 .mul(rows_of(scales).to(at::kFloat).unsqueeze(2))
                 .flatten(1);
  } else {
    values = values.view(format == Format::f32   ? at::kFloat
                         : format == Format::f16 ? at::kHalf
                                                 : at::kBFloat16);
  }
  return values.slice(1, used.begin, used.end).to(at::kFloat).contiguous();
}

}  // namespace shardwright
