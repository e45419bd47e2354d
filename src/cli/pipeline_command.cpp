#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/report.h"
#include "files/file.h"
#include "schedule/draw.h"
#include "schedule/schedules.h"

namespace shardwright {
namespace {

constexpr int64_t kMostStageMicrobatches = 1 << 18;

int terminal_width() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 120;
}

// For each rank, its actions under the names that `train --trace` gives them.
std::vector<std::vector<std::string>> order_of(const Program& program) {
  std::vector<std::vector<std::string>> order;
  for (const std::vector<Action>& actions : program.actions) {
    std::vector<std::string>& names = order.emplace_back();
    for (const Action& action : actions) {
      if (!std::holds_alternative<Post>(action)) names.push_back(describe(program, action));
    }
  }
  return order;
}

}  // namespace

int pipeline_command(std::span<const std::string> arguments) {
  Flags flags("pipeline", "Draws a pipeline schedule, with its idle time and peak activations.",
              "shardwright pipeline --schedule zb-v --pp 4 --microbatches 8");
  std::string name = "1f1b";
  int64_t positions = 4;
  int64_t tensor = 1;
  std::optional<int64_t> chunks;
  std::optional<int64_t> given_microbatches;
  std::vector<double> costs = {1, 1, 1};
  std::optional<std::string> svg;
  flags.add("--schedule", name, schedule_names(), "The order of work");
  flags.add("--pp,--pipeline-model-parallel-size", positions, {1, 256}, "Ranks in the pipeline");
  flags.add("--chunks,--num-virtual-stages-per-pipeline-rank", chunks, {1, 1024},
            "Stages on each rank, for interleaved (default: 2)");
  flags.add("--microbatches", given_microbatches, {1}, "In a step (default: twice --pp)");
  flags.add(
      "--costs", costs, "F,I,W", {0, 1e12},
      "Forward, input-gradient and weight-gradient times of one rank's share (default: 1,1,1)");
  flags.add("--tp,--tensor-model-parallel-size", tensor, {1},
            "Above 1, DualPipe overlaps its pairs, as it does in training");
  flags.add("--svg", svg, "Draw into this file, rather than in the terminal");
  if (!flags.parse(arguments)) return 0;

  const Schedule schedule = choose_schedule(name, static_cast<int>(positions), chunks, tensor > 1);
  const int64_t microbatches = given_microbatches.value_or(2 * positions);
  if (costs[0] + costs[1] + costs[2] == 0) throw InputError("--costs cannot all be 0");
  if (schedule.stages() * microbatches > kMostStageMicrobatches) {
    throw InputError(
        "{} stages on {} microbatches are too many to draw; lower --pp, --chunks or --microbatches",
        schedule.stages(), microbatches);
  }
  const Program program = schedule.training_program(static_cast<int>(microbatches));
  const StepShape shape = measure_step(program, {costs[0], costs[1], costs[2]});

  if (svg) {
    const std::string title = fmt::format(
        "{} on {} ranks, {} microbatches: idle {:.4g} of {:.4g}, peak activations {:.4g}", name,
        positions, microbatches, shape.idle, shape.length, shape.peak_activations);
    const std::string drawing = draw_as_svg(program, shape, title);
    File::open_to_replace(*svg, "<svg").write_at(0, drawing.data(), std::ssize(drawing));
  } else if (!flags.json()) {
    fmt::print("{}\n", draw_as_text(program, shape, terminal_width(), prints_in_colour()));
  }
  Report report;
  report.add("step_length", shape.length)
      .add("idle", shape.idle)
      .add("idle_share", shape.idle / shape.length)
      .add("peak_activations", shape.peak_activations);
  if (flags.json()) report.add("order", order_of(program));
  report.print(flags.json());
  return 0;
}

}  // namespace shardwright
