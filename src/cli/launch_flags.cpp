#include "cli/launch_flags.h"

#include <torch/version.h>

#include "base/error.h"
#include "files/environment.h"
#include "gpu/gpu.h"

namespace shardwright {
namespace {

Endpoint parse_rendezvous(const std::string& text) {
  if (const auto endpoint = Endpoint::parse(text)) return *endpoint;
  throw InputError("--rendezvous {}: give HOST:PORT, with the name or address of node 0", text);
}

Site site_from_flags(const LaunchFlags& given) {
  Site site{.nodes = static_cast<int>(given.nodes.value_or(1)),
            .node = given.standby ? -1 : static_cast<int>(given.node_rank.value_or(0))};
  if (given.standby && given.node_rank) {
    throw InputError("--standby takes the place of --node-rank; give one of them");
  }
  if (!given.nodes && (given.node_rank || given.rendezvous)) {
    throw InputError("{} needs --nodes, the number of machines",
                     given.node_rank ? "--node-rank" : "--rendezvous");
  }
  if (site.nodes > 1 && !given.node_rank && !given.standby) {
    throw InputError("--nodes {} needs --node-rank, from 0 on the first machine", site.nodes);
  }
  if (site.node >= site.nodes) {
    throw InputError("--node-rank {} must be below --nodes {}; it counts from 0", site.node,
                     site.nodes);
  }
  if (given.rendezvous) site.rendezvous = parse_rendezvous(*given.rendezvous);
  if (!site.rendezvous && (site.nodes > 1 || given.standby)) {
    throw InputError("{} needs --rendezvous HOST:PORT, where node 0 listens",
                     given.standby ? "--standby" : "--nodes");
  }
  return site;
}

Site find_site(const LaunchFlags& given) {
  if (!given.may_span_machines) return {};
  const bool by_hand = given.nodes || given.node_rank || given.standby;
  std::optional<Site> site = by_hand ? std::nullopt : site_from_manager();
  if (!site) return site_from_flags(given);
  if (given.rendezvous) {
    site->rendezvous = parse_rendezvous(*given.rendezvous);
    site->job.clear();  // So that a standby can join from outside.
  }
  return *site;
}

}  // namespace

void LaunchFlags::add_device_flags(Flags& flags) {
  flags.add("--threads", threads, {1, 1024}, "Threads for each rank (default: its share of cores)");
  flags.add("--device", device, {"auto", "cpu", "cuda"},
            "auto is CUDA if this build has it and sees a GPU");
  flags.add("--share-gpus", share_gpus,
            "Allow more ranks than GPUs; they then communicate through host memory");
}

void LaunchFlags::add_machine_flags(Flags& flags) {
  may_span_machines = true;
  flags.section("Machines (srun, torchrun and mpirun need none of these)");
  flags.add("--nodes,--nnodes", nodes, {1, 1 << 20}, "How many machines run this command");
  flags.add("--node-rank", node_rank, {0}, "Which this one is, from 0");
  flags.add("--rendezvous", rendezvous, "HOST:PORT, where node 0 listens");
  flags.add("--local-ranks,--nproc-per-node", local_ranks, {1, 256},
            "Ranks on this machine (default: an even share, up to its GPUs)");
  flags.add("--rack", rack, "This machine's rack (default: its NVLink domain, or Slurm's switch)");
  flags.add("--timeout", timeouts.silence, {1, 1e6},
            "Seconds of silence after which a rank or a machine is lost");
  flags.add("--stall-timeout", timeouts.stall, {1, 1e9},
            "Seconds for which ranks may be alive and get no further");
  flags.add("--join-timeout", timeouts.joining, {1, 1e9}, "Seconds to wait for the other machines");
}

void LaunchFlags::add_spare_flags(Flags& flags) {
  flags.add("--spares", spares, {0, 1e6}, "How many lost ranks this machine will replace");
  flags.add("--spare-nodes", spare_nodes, {0}, "How many nodes, the last, only stand by");
  flags.add("--standby", standby, "In place of --node-rank: join as a spare machine, at any time");
}

Launch LaunchFlags::launch() const {
  Launch launch{.threads = threads,
                .site = find_site(*this),
                .timeouts = timeouts,
                .local_ranks = local_ranks,
                .spares = static_cast<int>(spares),
                .rack = rack.value_or(first_variable({"SHARDWRIGHT_RACK"}).value_or("")),
                .may_share_gpus = share_gpus};
  if (spare_nodes >= launch.site.nodes) {
    throw InputError("--spare-nodes {} leaves none of the {} nodes to work", spare_nodes,
                     launch.site.nodes);
  }
  if (standby || launch.site.node >= working_nodes(launch)) launch.local_ranks = 0;
  launch.facts = {{"the version", SHARDWRIGHT_VERSION " with LibTorch " TORCH_VERSION},
                  {"--nodes", fmt::to_string(launch.site.nodes)},
                  {"--spare-nodes", fmt::to_string(spare_nodes)},
                  {"--timeout", fmt::to_string(timeouts.silence)}};
  return launch;
}

int LaunchFlags::working_nodes(const Launch& launch) const {
  return launch.site.nodes - static_cast<int>(spare_nodes);
}

// Across machines, only the coordinator knows whether the ranks fit.
GpuSurvey LaunchFlags::find_gpus(Launch& launch, int ranks) const {
  GpuSurvey gpus = choose_gpus({device, launch.site.rendezvous ? 1 : ranks, share_gpus},
                               device == "cpu" ? GpuSurvey() : survey_gpus(), built_with_cuda());
  launch.gpus = gpus.count;
  launch.gpu_identities = gpus.identities;
  add_facts(launch, {{"--device", gpus.count > 0 ? "cuda" : "cpu"}});
  return gpus;
}

}  // namespace shardwright
