#pragma once

#include <string>

#include "schedule/simulator.h"

namespace shardwright {

/// A row of text for each position, with time running to the right, wrapped at `width` columns.
std::string draw_as_text(const Program& program, const StepShape& shape, int width, bool colour);

/// The same picture as an SVG file.
std::string draw_as_svg(const Program& program, const StepShape& shape, std::string_view title);

}  // namespace shardwright
