#include "train/progress.h"

namespace shardwright {

void TrainingSummary::add(const StepRecord& record) {
  reached = {record.step, reached.samples + record.samples};
  tokens += record.tokens;
  seconds += record.seconds;
  split += record.split;
  loss = record.loss;
  if (record.validation_loss) last_validation_loss = record.validation_loss;
}

std::map<std::string, double> TrainingSummary::totals() const {
  std::map<std::string, double> totals = {{"tokens", tokens},
                                          {"seconds", seconds},
                                          {"compute_seconds", split.compute},
                                          {"communication_seconds", split.communication},
                                          {"idle_seconds", split.idle},
                                          {"loss", loss}};
  if (first_validation_loss) totals["initial_eval_loss"] = *first_validation_loss;
  if (last_validation_loss) totals["eval_loss"] = *last_validation_loss;
  return totals;
}

TrainingSummary TrainingSummary::from_totals(Position reached,
                                             std::map<std::string, double> totals) {
  const auto if_any = [&](const char* name) {
    return totals.contains(name) ? std::optional(totals[name]) : std::nullopt;
  };
  return {reached,
          static_cast<int64_t>(totals["tokens"]),
          totals["seconds"],
          {totals["compute_seconds"], totals["communication_seconds"], totals["idle_seconds"]},
          totals["loss"],
          if_any("initial_eval_loss"),
          if_any("eval_loss")};
}

TrainingSummary Progress::summary() const {
  TrainingSummary all = earlier;
  if (has_last()) all.add(last.record);
  return all;
}

}  // namespace shardwright
