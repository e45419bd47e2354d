#include "launch/site.h"

#include <charconv>

#include "base/error.h"
#include "files/checksum.h"
#include "files/environment.h"

namespace shardwright {
namespace {

using Names = std::initializer_list<const char*>;

std::string text_of(Names names) { return first_variable(names).value_or(""); }

int number_of(Names names) {
  const std::string text = text_of(names);
  const char* end = text.data() + text.size();
  int number = -1;
  if (std::from_chars(text.data(), end, number).ptr == end && number >= 0) return number;
  throw InputError("{} is '{}', not a count; pass --nodes to ignore the launcher's variables",
                   *names.begin(), text);
}

struct Tasks {
  std::string manager;
  int count = 1;
  int index = 0;
  bool on_one_host = false;
  std::string first_host;
  std::string job;
};

Tasks torchrun_tasks() {
  const int count = number_of({"WORLD_SIZE"});
  return {"torchrun",
          count,
          number_of({"RANK"}),
          number_of({"LOCAL_WORLD_SIZE"}) == count,
          text_of({"MASTER_ADDR"}),
          text_of({"MASTER_PORT"}) + "/" + text_of({"TORCHELASTIC_RESTART_COUNT"})};
}

// Open MPI's names, and then MPICH's. Neither says where the first task runs.
Tasks mpirun_tasks() {
  const int count = number_of({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"});
  return {"mpirun",
          count,
          number_of({"OMPI_COMM_WORLD_RANK", "PMI_RANK"}),
          number_of({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}) == count,
          text_of({"MASTER_ADDR"}),
          text_of({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "MASTER_PORT"})};
}

Tasks srun_tasks() {
  return {"srun",
          number_of({"SLURM_STEP_NUM_TASKS"}),
          number_of({"SLURM_PROCID"}),
          number_of({"SLURM_STEP_NUM_NODES"}) == 1,
          first_variable({"MASTER_ADDR"}).value_or(first_host(text_of({"SLURM_STEP_NODELIST"}))),
          text_of({"SLURM_JOB_ID"}) + "." + text_of({"SLURM_STEP_ID"})};
}

// Innermost first, since srun may start either of the others.
std::optional<Tasks> find_tasks() {
  if (first_variable({"TORCHELASTIC_RUN_ID"})) return torchrun_tasks();
  if (first_variable({"OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"})) return mpirun_tasks();
  // A batch script has no step, and of an interactive step only the first task has the user.
  if (first_variable({"SLURM_STEP_NUM_TASKS"}) && !first_variable({"SLURM_PTY_PORT"})) {
    return srun_tasks();
  }
  return std::nullopt;
}

}  // namespace

std::optional<Site> site_from_manager() {
  const std::optional<Tasks> tasks = find_tasks();
  if (!tasks || tasks->count == 1) return std::nullopt;
  // torchrun's own port is taken. These lie below the ports that Linux hands to connections.
  const auto port = static_cast<int>(20000 + checksum(tasks->job) % 10000);
  return Site{tasks->count, tasks->index,
              Endpoint{tasks->on_one_host ? "127.0.0.1" : tasks->first_host, port}, tasks->manager,
              tasks->job};
}

std::string first_host(std::string_view list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

}  // namespace shardwright
