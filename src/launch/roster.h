#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

// Who is in a job, and where each rank runs. Plain data, and no processes.
namespace shardwright {

/// One launcher and what it offers. Under srun, torchrun and mpirun, several may share a host.
struct Machine {
  std::string id;
  int node = 0;  ///< Its --node-rank, or -1 if it joined as a standby.
  std::string host;
  std::string rack;  ///< Its NVLink domain or rack, if known.
  // Equal for two machines that have the same kernel; network and shared memory; cores or GPUs.
  std::string kernel;
  std::string system;
  std::string devices;

  int gpus = 0;
  std::optional<int> capacity;     ///< The most ranks that its devices take at once.
  std::optional<int> local_ranks;  ///< How many it asks for. By default, an even share.
  int spares = 0;                  ///< How many more lost ranks it will take.
  int neighbours = 0;              ///< The ranks among which its cores are divided.

  // Where the others find it, should it come to coordinate.
  std::string address;
  int port = 0;
  bool lost = false;

  /// "node 2 (gpu-17)"
  std::string name() const;

  auto fields() {
    return std::tie(id, node, host, rack, kernel, system, devices, gpus, capacity, local_ranks,
                    spares, neighbours, address, port, lost);
  }
};

/// Where a rank runs.
struct Place {
  int machine = 0;
  int device = 0;  ///< Which GPU, or which share of the cores.
  int since = 1;   ///< The generation in which its process started.
};

/// Every machine has a copy, so the job does not depend on any one of them.
struct Roster {
  std::string job;
  double started = 0;             ///< In seconds since 1970.
  int generation = 0;             ///< Rises with each loss, and is 0 while the machines gather.
  std::vector<Machine> machines;  ///< In the order in which they would coordinate.
  std::vector<Place> places;      ///< By rank.
  std::vector<Place> retired;     ///< Where ranks were lost.

  std::optional<int> index_of(const std::string& id) const;
  /// The first machine that is not lost.
  int coordinator() const;
  std::vector<int> ranks_on(int machine) const;
  const Machine& machine_of(int rank) const { return machines[places[rank].machine]; }

  /// Deals the ranks out, so that those of a rack, and in it those of a host, are neighbours.
  /// Throws InputError if they do not fit.
  void place(int ranks);
  /// Lets a machine that has no ranks take as many as the busiest has.
  void make_standby(int machine);
  /// Moves a lost rank to a spare in the next generation: on its own host if it can, or else in its
  /// rack, and there on a standby first. False if no spare is left.
  bool replace(int rank);

  auto fields() { return std::tie(job, started, generation, machines, places, retired); }
};

/// "rank 3", "ranks 0-3, 8"
std::string name_numbers(std::string_view noun, const std::vector<int>& ascending);

}  // namespace shardwright
