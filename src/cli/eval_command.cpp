#include <cmath>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/job_flags.h"
#include "cli/report.h"
#include "data/fingerprint.h"
#include "train/check.h"

namespace shardwright {

int eval_command(std::span<const std::string> arguments) {
  Flags flags("eval", "Measures the mean loss over the tokens that training would train.",
              "shardwright eval --model tuned --data held-out.jsonl");
  JobFlags given;
  given.add_job_flags(flags);
  given.launch.add_machine_flags(flags);
  if (!flags.parse(arguments)) return 0;
  flags.require("--model");
  flags.require("--data");

  given.settle_layout(flags);
  Job job = given.make_job();
  const DataSplit data =
      load_dataset(given.data, given.text_tools(job.source.folder()), given.data_options(job));
  add_facts(job.launch, describe_job(job));
  add_facts(job.launch, {{"the command", "eval"}, {"--data", fingerprint(*data.training)}});
  announce(job);
  const auto [loss, targets] = evaluate(job, *data.training);
  if (!std::isfinite(loss)) throw Failure("the loss is not finite; the weights may be damaged");
  if (!job.launch.site.speaks()) return 0;
  Report()
      .add("loss", loss)
      .add("perplexity", std::exp(loss))
      .add("tokens", targets)
      .print(flags.json());
  return 0;
}

}  // namespace shardwright
