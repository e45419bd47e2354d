#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/report.h"
#include "train/export.h"

namespace shardwright {

int export_command(std::span<const std::string> arguments) {
  Flags flags("export", "Checks a checkpoint, and makes from it a folder that transformers loads.",
              "shardwright export tuned/checkpoints/step-00000500 --out halfway");
  std::string checkpoint;
  std::optional<std::string> out;
  bool overwrite = false;
  flags.add_positional("CHECKPOINT", checkpoint, "A checkpoint, or a run's folder for its newest");
  flags.add("--out", out, "The model folder to write");
  flags.add("--overwrite", overwrite, "Replace a model in --out once the new one is whole");
  if (!flags.parse(arguments)) return 0;
  flags.require("--out");

  const int64_t step = export_model(checkpoint, *out, overwrite);
  Report().add("out", *out).add("step", step).print(flags.json());
  return 0;
}

}  // namespace shardwright
