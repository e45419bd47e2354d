#include "planner/calibrate.h"

#include <cmath>
#include <set>

namespace shardwright {
namespace {

constexpr size_t kUnknowns = kConstants.size();
// A constant as the log-odds of its place between its bounds, so that no step can leave them.
using Point = std::array<double, kUnknowns>;

constexpr double kUsualError = 0.05;  // Beyond this, a run's pull on the fit weakens.
// Moving a constant's log-odds by 1 costs as much as one run that is this far off.
constexpr double kPullToDefault = 0.02;
constexpr double kMostRunsInEffect = 30;  // A group's runs share their site's quirks.

Point point_of(const Software& software) {
  Point point;
  for (size_t index = 0; index < kUnknowns; ++index) {
    const auto& [name, member, least, most] = kConstants[index];
    point[index] = std::log((software.*member - least) / (most - software.*member));
  }
  return point;
}

Software at_point(Software software, const Point& point) {
  for (size_t index = 0; index < kUnknowns; ++index) {
    const auto& [name, member, least, most] = kConstants[index];
    software.*member = least + (most - least) / (1 + std::exp(-point[index]));
  }
  return software;
}

// By elimination. The matrix is positive definite, so it needs no pivoting.
Point solve(std::array<Point, kUnknowns> matrix, Point right) {
  for (size_t pivot = 0; pivot < kUnknowns; ++pivot) {
    for (size_t row = 0; row < kUnknowns; ++row) {
      const double factor = row == pivot ? 0 : matrix[row][pivot] / matrix[pivot][pivot];
      for (size_t column = 0; column < kUnknowns; ++column)
        matrix[row][column] -= factor * matrix[pivot][column];
      right[row] -= factor * right[pivot];
    }
  }
  for (size_t row = 0; row < kUnknowns; ++row) right[row] /= matrix[row][row];
  return right;
}

// Levenberg-Marquardt on the logarithms of the errors, under Cauchy's loss.
class Fit {
 public:
  Fit(std::vector<MeasuredRun> runs, Simulations& simulations)
      : runs_(std::move(runs)), simulations_(simulations) {
    std::map<std::string, double> sizes;
    for (const MeasuredRun& run : runs_) ++sizes[run.group];
    for (const MeasuredRun& run : runs_) {
      const double weight = std::min(1.0, kMostRunsInEffect / sizes[run.group]);
      if (run.is_sound()) weights_.push_back(weight);
      if (run.measured_bytes) weights_.push_back(weight);
    }
  }

  Point run() {
    Point point = usual_;
    // What the rows leave open is chosen again as the constants settle.
    for (int round = 0; round < 3; ++round) {
      choose_layouts(point);
      double damping = 1e-2;
      for (int step = 0; step < 15 && improve(point, damping); ++step) {
      }
    }
    return point;
  }

 private:
  void choose_layouts(const Point& point) {
    layouts_.clear();
    for (MeasuredRun& run : runs_) {
      run.problem.software = at_point(run.problem.software, point);
      const Candidate candidate = predict(run, simulations_).candidate;
      layouts_.emplace_back(candidate, stage_map_of(run.problem, candidate.strategy));
    }
  }

  std::vector<double> errors_at(const Point& point) {
    std::vector<double> errors;
    const Software software = at_point(runs_.front().problem.software, point);
    for (size_t index = 0; index < runs_.size(); ++index) {
      MeasuredRun& run = runs_[index];
      const auto& [candidate, map] = layouts_[index];
      run.problem.software = software;
      const Estimate found =
          StepModel(run.problem, candidate, cost_units(run.problem, candidate), map)
              .estimate(simulations_);
      if (run.is_sound())
        errors.push_back(std::log(found.step_seconds() / run.measured_seconds.value_or(1)));
      if (run.measured_bytes) errors.push_back(std::log(found.bytes.total() / *run.measured_bytes));
    }
    return errors;
  }

  double loss(const Point& point, const std::vector<double>& errors) const {
    double sum = 0;
    for (size_t row = 0; row < errors.size(); ++row) {
      sum += weights_[row] * kUsualError * kUsualError *
             std::log1p(std::pow(errors[row] / kUsualError, 2));
    }
    for (size_t index = 0; index < kUnknowns; ++index)
      sum += std::pow(kPullToDefault * (point[index] - usual_[index]), 2);
    return sum;
  }

  // False once no step helps much.
  bool improve(Point& point, double& damping) {
    constexpr double kNudge = 0.01;
    const std::vector<double> errors = errors_at(point);
    std::array<std::vector<double>, kUnknowns> nudged;
    for (size_t index = 0; index < kUnknowns; ++index) {
      Point moved = point;
      moved[index] += kNudge;
      nudged[index] = errors_at(moved);
    }
    std::array<Point, kUnknowns> curvature{};
    Point downhill{};
    for (size_t one = 0; one < kUnknowns; ++one) {
      for (size_t row = 0; row < errors.size(); ++row) {
        const auto slope = [&](size_t index) {
          return (nudged[index][row] - errors[row]) / kNudge;
        };
        const double pull =
            slope(one) * weights_[row] / (1 + std::pow(errors[row] / kUsualError, 2));
        downhill[one] -= pull * errors[row];
        for (size_t other = 0; other < kUnknowns; ++other)
          curvature[one][other] += pull * slope(other);
      }
      downhill[one] -= kPullToDefault * kPullToDefault * (point[one] - usual_[one]);
      curvature[one][one] += kPullToDefault * kPullToDefault;
    }
    const double before = loss(point, errors);
    while (damping < 100) {
      auto damped = curvature;
      for (size_t index = 0; index < kUnknowns; ++index) damped[index][index] += damping;
      Point moved = solve(damped, downhill);
      std::ranges::transform(moved, point, moved.begin(), std::plus());
      const double after = loss(moved, errors_at(moved));
      if (after >= before) {
        damping *= 4;
        continue;
      }
      point = moved;
      damping /= 4;
      return after < 0.999 * before;
    }
    return false;
  }

  std::vector<MeasuredRun> runs_;
  Simulations& simulations_;
  const Point usual_ = point_of(Software());
  std::vector<double> weights_;  // One for each error.
  std::vector<std::pair<Candidate, StageMap>> layouts_;
};

template <typename Wanted>
Software fit(std::span<const MeasuredRun> runs, const Software& software, Wanted wanted,
             Simulations& simulations) {
  std::vector<MeasuredRun> chosen;
  std::ranges::copy_if(runs, std::back_inserter(chosen), [&](const MeasuredRun& run) {
    return run.problem.software.name == software.name && (run.is_sound() || run.measured_bytes) &&
           wanted(run);
  });
  return at_point(software, chosen.empty() ? point_of(Software()) : Fit(chosen, simulations).run());
}

}  // namespace

Profiles calibrate(std::span<const MeasuredRun> runs, Simulations& simulations) {
  Profiles profiles;
  for (const MeasuredRun& run : runs) {
    const Software& software = run.problem.software;
    if (!run.is_sound() || profiles.contains(software.name)) continue;
    profiles[software.name] =
        fit(runs, software, [](const MeasuredRun&) { return true; }, simulations);
  }
  return profiles;
}

std::vector<Estimate> predict_left_out(std::span<const MeasuredRun> runs,
                                       Simulations& simulations) {
  // By its sizes, since sources give one model different names.
  const auto model_of = [](const MeasuredRun& run) {
    return std::pair(run.problem.shape.hidden, run.problem.shape.layers());
  };
  std::map<std::pair<std::string, std::pair<int64_t, int64_t>>, Software> fits;
  std::vector<Estimate> predictions;
  for (MeasuredRun run : runs) {
    const auto [entry, is_new] = fits.try_emplace({run.problem.software.name, model_of(run)});
    if (is_new) {
      const auto is_other = [&](const MeasuredRun& other) {
        return model_of(other) != model_of(run);
      };
      entry->second = fit(runs, run.problem.software, is_other, simulations);
    }
    run.problem.software = entry->second;
    predictions.push_back(predict(run, simulations));
  }
  return predictions;
}

}  // namespace shardwright
