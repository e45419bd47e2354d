#pragma once

#include <cmath>
#include <string>

#include "schedule/simulator.h"

namespace shardwright {

/// For the text of an element, not for an attribute.
std::string escape_xml(std::string_view text);

/// A row of text for each position, with time running to the right, wrapped at `width` columns.
std::string draw_as_text(const Program& program, const StepShape& shape, int width, bool colour);

/// The same picture as an SVG file. If that would be over `widest` pixels, it is squeezed, and has
/// no labels.
std::string draw_as_svg(const Program& program, const StepShape& shape, std::string_view title,
                        double widest = INFINITY);

}  // namespace shardwright
