#include "train/check.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <sstream>

#include "base/wire.h"
#include "runtime/run_job.h"

namespace shardwright {

MeanLoss evaluate(const Job& job, const Dataset& dataset) {
  const auto reports = run_job(job, [&](Engine& engine) {
    const auto [loss, targets] = engine.evaluate(dataset);
    return to_bytes(MeanLoss{loss, targets});
  });
  return from_bytes<MeanLoss>(reports.front());
}

GradientRun write_gradients(const Job& job, std::span<const Sample> samples,
                            const TensorFiles& files) {
  using Totals = std::array<double, 2>;
  const auto reports = run_job(job, [&](Engine& engine) {
    const auto [loss, norm, experts] = engine.compute_gradients(engine.prepare(samples));
    engine.parameters().save_gradients(files);
    std::string report = to_bytes(Totals{loss.item<double>(), norm.item<double>()});
    for (const auto& [name, traffic] : engine.generation().traffic()) {
      report += fmt::format("{} {} {}\n", name, traffic.calls, traffic.bytes);
    }
    return report;
  });

  const auto [loss, norm] = from_bytes<Totals>(reports.front());
  GradientRun run{loss, norm};
  std::istringstream lines(reports.front().substr(sizeof(Totals)));
  for (std::string name; lines >> name;)
    lines >> run.traffic[name].first >> run.traffic[name].second;
  return run;
}

void Deviation::add(const StoredTensor& values, const StoredTensor& reference) {
  constexpr int64_t kElementsAtOnce = 1 << 20;
  constexpr int64_t kBytes = sizeof(float);
  const int64_t count = c10::multiply_integers(reference.shape);
  for (int64_t first = 0; first < count; first += kElementsAtOnce) {
    const auto read = [&](const StoredTensor& tensor) {
      std::vector<float> part(std::min(kElementsAtOnce, count - first));
      tensor.file->read_at(tensor.offset + first * kBytes, part.data(), std::ssize(part) * kBytes);
      return part;
    };
    const std::vector<float> actual = read(values);
    const std::vector<float> expected = read(reference);
    for (size_t index = 0; index < actual.size(); ++index) {
      const double exact = expected[index];
      difference_ += (actual[index] - exact) * (actual[index] - exact);
      size_ += exact * exact;
    }
  }
}

double Deviation::relative() const {
  if (!std::isfinite(difference_)) return INFINITY;
  return difference_ == 0 ? 0 : std::sqrt(difference_ / size_);
}

double relative_error(const StoredTensor& values, const StoredTensor& reference) {
  Deviation deviation;
  deviation.add(values, reference);
  return deviation.relative();
}

}  // namespace shardwright
