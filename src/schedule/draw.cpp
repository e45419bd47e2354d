#include "schedule/draw.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace shardwright {
namespace {

struct Block {
  Slot slot;
  std::string label;
  std::string full_name;
  size_t kind = 0;    // Index into kLooks.
  bool pale = false;  // Every other stage of a position.
};

struct Look {
  char letter;
  std::string_view meaning;
  std::array<int, 2> terminal_colours;
  std::array<std::string_view, 2> fills;
};

constexpr std::array kLooks = {
    Look{'F', "forward", {75, 153}, {"#6aaef0", "#c5dffa"}},
    Look{'B', "backward", {71, 151}, {"#63b96b", "#c3e5c6"}},
    Look{'I', "input gradient", {73, 152}, {"#4dbdb5", "#bce6e3"}},
    Look{'W', "weight gradient", {214, 223}, {"#f3ad4b", "#fbe0b9"}},
    Look{'&', "paired", {140, 183}, {"#b594e0", "#e1d4f3"}},
};

// "F3" is microbatch 3. With several stages on a position, "F3b" is on the second of them.
std::vector<Block> blocks_at(const Program& program, const Slots& slots, int position) {
  std::set<int> stages;
  for (const Action& action : program.actions[position]) {
    for (const Compute& compute : computes_of(action)) stages.insert(compute.stage);
  }
  std::vector<Block> blocks;
  for (const Action& action : program.actions[position]) {
    const std::vector<Compute> computes = computes_of(action);
    if (computes.empty()) continue;
    Block block{.slot = slots.at(computes[0]), .full_name = describe(program, action)};
    for (const Compute& compute : computes) {
      const auto chunk = std::distance(stages.begin(), stages.find(compute.stage));
      block.label += fmt::format("{}{}{}", block.label.empty() ? "" : "&",
                                 letter_of(program, compute), compute.microbatch);
      if (stages.size() > 1) block.label += static_cast<char>('a' + chunk % 26);
      block.pale = chunk % 2 == 1;
    }
    const char letter = computes.size() == 2 ? '&' : block.label[0];
    block.kind = std::ranges::find(kLooks, letter, &Look::letter) - kLooks.begin();
    blocks.push_back(std::move(block));
  }
  return blocks;
}

struct Picture {
  Picture(const Program& program, const StepShape& shape) {
    for (int position = 0; position < program.positions(); ++position) {
      rows.push_back(blocks_at(program, shape.slots, position));
    }
    // The scale at which every label fits, unless one action is so short that the rest would
    // sprawl.
    constexpr double kMostColumnsForAnAction = 16;
    double longest = 0;
    size_t widest = 0;
    for (const Block& block : all()) {
      longest = std::max(longest, block.slot.end - block.slot.start);
      widest = std::max(widest, block.label.size() + 1);
      kinds.insert(block.kind);
    }
    const double most = std::max<double>(kMostColumnsForAnAction, widest) / longest;
    for (const Block& block : all()) {
      const double duration = block.slot.end - block.slot.start;
      if (duration > 0) scale = std::clamp((block.label.size() + 1) / duration, scale, most);
    }
  }

  std::vector<Block> all() const {
    std::vector<Block> blocks;
    for (const auto& row : rows) blocks.insert(blocks.end(), row.begin(), row.end());
    return blocks;
  }
  int64_t column_at(double time) const { return std::llround(time * scale); }

  std::vector<std::vector<Block>> rows;
  std::set<size_t> kinds;
  double scale = 0;  // Columns of text for a unit of time.
};

std::string text_of_row(const Picture& picture, const std::vector<Block>& row, int64_t first,
                        int64_t last, bool colour) {
  std::string text;
  int64_t column = first;
  for (const Block& block : row) {
    const int64_t begin = picture.column_at(block.slot.start);
    const int64_t end = std::min(picture.column_at(block.slot.end), last);
    const int64_t shown = std::max(begin, first);
    if (shown >= end) continue;
    std::string cells = (colour ? " " : "|") + block.label;
    cells.resize(end - begin, ' ');
    cells.erase(0, shown - begin);
    text.append(shown - column, '.');
    const int background = kLooks[block.kind].terminal_colours[block.pale ? 1 : 0];
    text += colour ? fmt::format("\033[30;48;5;{}m{}\033[0m", background, cells) : cells;
    column = end;
  }
  return text.append(last - column, '.');
}

}  // namespace

std::string escape_xml(std::string_view text) {
  std::string escaped;
  for (const char each : text) {
    escaped += each == '&' ? "&amp;" : each == '<' ? "&lt;" : std::string(1, each);
  }
  return escaped;
}

std::string draw_as_text(const Program& program, const StepShape& shape, int width, bool colour) {
  constexpr int kMargin = 9;
  const Picture picture(program, shape);
  const int64_t columns = picture.column_at(shape.length);
  const int64_t columns_in_band = std::max(20, width - kMargin);
  std::string text;
  for (int64_t first = 0; first < columns; first += columns_in_band) {
    const int64_t last = std::min(columns, first + columns_in_band);
    for (int position = 0; position < program.positions(); ++position) {
      text += fmt::format("rank {:<3} {}\n", position,
                          text_of_row(picture, picture.rows[position], first, last, colour));
    }
    text += '\n';
  }
  for (const size_t kind : picture.kinds) {
    text += fmt::format("{} {}, ", kLooks[kind].letter, kLooks[kind].meaning);
  }
  return text + ". idle\nNumbers are microbatches, and small letters are a rank's stages.\n";
}

std::string draw_as_svg(const Program& program, const StepShape& shape, std::string_view title,
                        double widest) {
  constexpr double kColumn = 7.5;
  constexpr int kRow = 28;
  constexpr int kLeft = 70;
  constexpr int kTop = 40;
  constexpr int kLegendEntry = 160;
  const Picture picture(program, shape);
  const double pixels = std::min(picture.scale * kColumn, (widest - kLeft - 10) / shape.length);
  const bool has_labels = pixels == picture.scale * kColumn;
  const double length = shape.length * pixels;
  const int bottom = kTop + kRow * program.positions();
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{:.0f}" height="{}" font-family="monospace" )"
      R"(font-size="12"><rect width="100%" height="100%" fill="white"/>)"
      R"(<text x="10" y="24" font-weight="bold">{}</text>)"
      R"(<rect x="{}" y="{}" width="{:.2f}" height="{}" fill="#ececec"/>)"
      "\n",
      std::max(kLeft + length + 10, 900.0), bottom + 40, escape_xml(title), kLeft, kTop, length,
      bottom - kTop);
  for (int position = 0; position < program.positions(); ++position) {
    const int y = kTop + kRow * position;
    svg += fmt::format(R"(<text x="10" y="{}">rank {}</text>)", y + 18, position);
    for (const Block& block : picture.rows[position]) {
      // A nested svg clips a label that is longer than its block.
      svg += fmt::format(R"(<svg x="{:.2f}" y="{}" width="{:.2f}" height="{}"><title>{}</title>)"
                         R"(<rect width="100%" height="100%" fill="{}" stroke="{}"/>)"
                         R"(<text x="50%" y="18" text-anchor="middle">{}</text></svg>)"
                         "\n",
                         kLeft + block.slot.start * pixels, y,
                         (block.slot.end - block.slot.start) * pixels, kRow,
                         escape_xml(block.full_name), kLooks[block.kind].fills[block.pale ? 1 : 0],
                         has_labels ? "white" : "none", has_labels ? escape_xml(block.label) : "");
    }
  }
  int x = kLeft;
  for (const size_t kind : picture.kinds) {
    svg += fmt::format(R"(<rect x="{}" y="{}" width="14" height="14" fill="{}"/>)"
                       R"(<text x="{}" y="{}">{}</text>)",
                       x, bottom + 14, kLooks[kind].fills[0], x + 20, bottom + 25,
                       kLooks[kind].meaning);
    x += kLegendEntry;
  }
  return svg + "\n</svg>\n";
}

}  // namespace shardwright
