#include <fmt/ranges.h>

#include <cmath>

#include "base/units.h"
#include "planner/layout_file.h"
#include "planner/plan.h"
#include "schedule/draw.h"

namespace shardwright {
namespace {

// Okabe and Ito's colours, which stay apart for the colour-blind, and a grey for idleness.
constexpr std::array<std::string_view, 9> kColours = {"#0072b2", "#56b4e9", "#e69f00",
                                                      "#f0e442", "#cc79a7", "#009e73",
                                                      "#bbbbbb", "#d55e00", "#333333"};
constexpr size_t kMostPoints = 3000;
constexpr int64_t kMostBlocks = 13000;

constexpr std::string_view kStyle = R"(
body{font:15px/1.5 system-ui,sans-serif;color:#1a1a1a;background:#fff;max-width:1100px;margin:2em auto;padding:0 1em}
h2{margin-top:1.8em}code{font-size:13px;overflow-wrap:anywhere}
table{border-collapse:collapse;width:100%}td,th{padding:4px 8px;text-align:left;border-bottom:1px solid #ddd}
td.n{text-align:right;white-space:nowrap}.bar{display:flex;height:16px;min-width:180px}
.key{display:inline-block;width:11px;height:11px;margin:0 4px 0 12px}.wide{overflow-x:auto}
)";

std::string flags_text(const Candidate& candidate) {
  return escape_xml(fmt::format("{}", fmt::join(flags_of(candidate), " ")));
}

std::string bar(std::span<const double> parts, std::span<const std::string_view> names, double full,
                double unit, std::string_view unit_name) {
  std::string html = R"(<div class="bar">)";
  for (size_t index = 0; index < parts.size(); ++index) {
    html +=
        fmt::format(R"(<span style="width:{:.2f}%;background:{}" title="{}: {:.3g} {}"></span>)",
                    std::max(0.0, 100 * parts[index] / full), kColours[index], names[index],
                    parts[index] / unit, unit_name);
  }
  return html + "</div>";
}

std::string legend(std::string_view title, std::span<const std::string_view> names) {
  std::string html = fmt::format("<p><b>{}</b>", title);
  for (size_t index = 0; index < names.size(); ++index) {
    html += fmt::format(R"(<span class="key" style="background:{}"></span>{} )", kColours[index],
                        names[index]);
  }
  return html + "</p>";
}

std::string table_of(const Problem& problem, std::span<const Estimate> estimates) {
  const double longest = estimates.back().step_seconds();
  std::string html =
      legend("Time", kTimeParts) + legend("Memory", kMemoryParts) +
      R"(<div class="wide"><table><tr><th>Layout<th>Step<th>MFU<th>Time<th>Peak<th>Memory)";
  for (const Estimate& each : estimates) {
    const double room = std::max(problem.cluster.memory_bytes(), each.bytes.total());
    html += fmt::format(
        R"(<tr><td><code>{}</code><td class="n">{:.3g} s<td class="n">{:.1f}%<td>{}<td class="n">{:.3g} GB<td>{})",
        flags_text(each.candidate), each.step_seconds(),
        100 * utilisation(problem, each.step_seconds()),
        bar(each.seconds.parts, kTimeParts, longest, 1, "s"), each.bytes.total() / 1e9,
        bar(each.bytes.parts, kMemoryParts, room, 1e9, "GB"));
  }
  return html + "</table></div>";
}

// A round step that cuts `most` into about five.
double tick_step(double most) {
  const double power = std::pow(10, std::floor(std::log10(most / 5)));
  const double leading = most / 5 / power;
  return power * (leading > 5 ? 10 : leading > 2 ? 5 : 2);
}

std::string scatter_of(const Plan& plan) {
  const Problem& problem = plan.problem;
  const std::vector<Estimate>& all = plan.found.simulated;
  const auto speed = [&](const Estimate& each) {
    return problem.tokens() / each.step_seconds() / problem.ranks;
  };
  const auto gigabytes = [](const Estimate& each) { return each.bytes.total() / 1e9; };
  const double room = problem.cluster.memory_gb;
  const double widest =
      1.05 * std::clamp(gigabytes(std::ranges::max(all, {}, gigabytes)), room,
                        3 * std::max(room, gigabytes(std::ranges::min(all, {}, gigabytes))));
  const double highest = 1.08 * speed(std::ranges::max(all, {}, speed));
  const auto x = [&](double value) { return 70 + 900 * value / widest; };
  const auto y = [&](double value) { return 370 - 350 * value / highest; };

  std::string svg =
      R"(<svg viewBox="0 0 1000 420" font-size="13" role="img" aria-label="Speed against memory">)";
  for (int tick = 0; tick * tick_step(widest) < widest; ++tick) {
    const double value = tick * tick_step(widest);
    svg += fmt::format(
        R"(<path d="M{0:.1f} 20V370" stroke="#eee"/><text x="{0:.1f}" y="388" text-anchor="middle">{1:g}</text>)",
        x(value), value);
  }
  for (int tick = 0; tick * tick_step(highest) < highest; ++tick) {
    const double value = tick * tick_step(highest);
    svg += fmt::format(
        R"(<path d="M70 {0:.1f}H970" stroke="#eee"/><text x="64" y="{0:.1f}" dy="4" text-anchor="end">{1:g}</text>)",
        y(value), value);
  }
  const auto point = [&](const Estimate& each, int radius, std::string_view colour) {
    if (gigabytes(each) > widest) return;
    svg += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}" fill="{}" fill-opacity="{}"><title>{}</title></circle>)",
        x(gigabytes(each)), y(speed(each)), radius, colour, radius > 3 ? 1 : 0.45,
        flags_text(each.candidate));
  };
  for (size_t index = 0; index < all.size(); index += 1 + all.size() / kMostPoints) {
    point(all[index], 3, all[index].fits(problem) ? kColours[0] : "#999");
  }
  if (!plan.found.ranked.empty()) point(plan.found.ranked.front(), 7, kColours[7]);
  return svg +
         fmt::format(
             R"(<path d="M{0:.1f} 20V370" stroke="#333" stroke-dasharray="5"/><text x="{0:.1f}" y="14" text-anchor="middle">a rank's memory</text>)"
             R"(<text x="520" y="412" text-anchor="middle">Peak GB on the fullest rank</text>)"
             R"x(<text transform="translate(12 195) rotate(-90)" text-anchor="middle">Tokens/s for each rank</text></svg>)x",
             x(room));
}

std::string pipeline_of(const Problem& problem, const Estimate& winner) {
  const Candidate& candidate = winner.candidate;
  const StageMap map = stage_map_of(problem, candidate.strategy);
  const int64_t most = std::min<int64_t>(std::max(4 * map.schedule.positions, 8),
                                         kMostBlocks / 3 / map.schedule.stages());
  const int64_t shown = std::clamp<int64_t>(most, 1, winner.microbatches);
  const Program program = map.schedule.order_of_work(static_cast<int>(shown));
  StepShape shape{
      StepModel(problem, candidate, cost_units(problem, candidate), map).slots(program)};
  for (const auto& [compute, slot] : shape.slots) shape.length = std::max(shape.length, slot.end);
  const std::string title = fmt::format("{}: {} of the {} microbatches, at their predicted times",
                                        map.schedule.name, shown, winner.microbatches);
  return fmt::format(R"(<div class="wide">{}</div>)", draw_as_svg(program, shape, title, 1080));
}

}  // namespace

std::string draw_as_html(const Plan& plan) {
  const Problem& problem = plan.problem;
  const SearchResult& found = plan.found;
  const std::string title = escape_xml(fmt::format(
      "{} ({} parameters) on {} x {}", problem.shape.name,
      format_count(std::llround(problem.shape.parameters())), problem.ranks, problem.cluster.name));
  std::string html = fmt::format(
      R"(<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">)"
      R"(<title>{0}</title><style>{1}</style><h1>{0}</h1><p>{2} samples of {3} tokens a step, in {4}, with {5}.</p>)",
      title, kStyle, problem.global_batch, problem.sequence_length, name_of(problem.precision),
      escape_xml(problem.software.name));
  if (!found.ranked.empty())
    html += fmt::format("<p>Run it with <code>{}</code></p>",
                        flags_text(found.ranked.front().candidate));
  html += "<ul>";
  for (const std::string& reason : plan.reasons) html += "<li>" + escape_xml(reason);
  html += "</ul><h2>Time and memory</h2>";
  html +=
      table_of(problem, found.leanest ? std::span(&*found.leanest, 1) : std::span(found.ranked));
  html += fmt::format(
      "<h2>Speed against memory</h2><p>Each point is a layout; the red one wins, and grey ones do "
      "not fit. {} were "
      "simulated. A bound ruled out the rest of {} settings, each with all its schedules and "
      "savings of memory.</p>{}",
      found.simulated.size(), found.considered, scatter_of(plan));
  if (!found.ranked.empty())
    html += "<h2>The winner's pipeline</h2>" + pipeline_of(problem, found.ranked.front());
  return html + "</html>\n";
}

}  // namespace shardwright
