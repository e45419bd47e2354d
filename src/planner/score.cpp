#include <algorithm>
#include <cmath>

#include "planner/runs.h"

namespace shardwright {
namespace {

std::optional<double> median_of(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::vector<double> regrets(std::span<const MeasuredRun> runs,
                            std::span<const Estimate> predictions) {
  using Job = std::tuple<std::string, std::string, std::string, std::string, int, int64_t, int64_t,
                         Precision>;
  std::map<Job, std::vector<std::pair<double, double>>> rivals;  // Predicted and measured seconds.
  for (size_t index = 0; index < runs.size(); ++index) {
    const MeasuredRun& run = runs[index];
    const Problem& problem = run.problem;
    if (!run.measured_seconds) continue;
    rivals[{run.group, problem.software.name, run.model, problem.cluster.name, problem.ranks,
            problem.sequence_length, problem.global_batch, problem.precision}]
        .emplace_back(predictions[index].step_seconds(), *run.measured_seconds);
  }
  std::vector<double> all;
  for (const auto& [job, seconds] : rivals) {
    if (seconds.size() < 2) continue;
    const auto predicted = &std::pair<double, double>::first;
    const auto measured = &std::pair<double, double>::second;
    all.push_back(std::ranges::min(seconds, {}, predicted).second /
                      std::ranges::min(seconds, {}, measured).second -
                  1);
  }
  return all;
}

}  // namespace

Score score(std::span<const MeasuredRun> runs, std::span<const Estimate> predictions) {
  std::map<std::string, std::vector<double>> errors;
  std::map<std::string, std::vector<double>> sound_errors;
  std::vector<double> memory_errors;
  for (size_t index = 0; index < runs.size(); ++index) {
    const MeasuredRun& run = runs[index];
    if (run.measured_seconds) {
      errors[run.group].push_back(
          std::abs(predictions[index].step_seconds() / *run.measured_seconds - 1));
      if (run.is_sound()) sound_errors[run.group].push_back(errors[run.group].back());
    }
    if (run.measured_bytes) {
      memory_errors.push_back(std::abs(predictions[index].bytes.total() / *run.measured_bytes - 1));
    }
  }
  Score result{.median_memory_error = median_of(memory_errors)};
  std::vector<double> means;
  for (const auto& [group, each] : errors) {
    means.push_back(std::reduce(each.begin(), each.end()) / each.size());
    result.groups.push_back({group, std::ssize(each), means.back(), std::ranges::max(each),
                             median_of(sound_errors[group])});
  }
  result.median_of_groups = median_of(means);
  const std::vector<double> lost = regrets(runs, predictions);
  result.median_regret = median_of(lost);
  if (!lost.empty()) result.worst_regret = std::ranges::max(lost);
  return result;
}

}  // namespace shardwright
