#include "launch/this_machine.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <sstream>

#include "files/environment.h"
#include "launch/cores.h"
#include "launch/net/token.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

std::string first_line(const fs::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string namespace_of(const char* kind) {
  std::error_code ignored;
  return fs::read_symlink(fs::path("/proc/self/ns") / kind, ignored);
}

std::string gpu_report() {
  std::string report;
  // NOLINTNEXTLINE(bugprone-command-processor): nothing of the user's is in the command.
  std::FILE* output = popen("nvidia-smi -q -i 0 2>/dev/null", "r");
  if (output == nullptr) return report;
  for (int byte = 0; (byte = std::fgetc(output)) != EOF;) report += static_cast<char>(byte);
  pclose(output);
  return report;
}

std::string find_rack(const Launch& launch) {
  if (!launch.rack.empty()) return launch.rack;
  if (launch.gpus > 0 && launch.site.rendezvous) {
    if (std::string domain = nvlink_domain(gpu_report()); !domain.empty()) return domain;
  }
  const std::string path = first_variable({"SLURM_TOPOLOGY_ADDR"}).value_or("");  // spine.leaf.node
  return path.find('.') == std::string::npos ? "" : path.substr(0, path.rfind('.'));
}

}  // namespace

Machine describe_this_machine(const Launch& launch) {
  Machine machine{.id = random_name(16),
                  .node = launch.site.node,
                  .host = host_name(),
                  .rack = find_rack(launch),
                  .kernel = first_line("/proc/sys/kernel/random/boot_id"),
                  .gpus = launch.gpus,
                  .local_ranks = launch.local_ranks,
                  .spares = launch.spares};
  machine.system = machine.kernel + machine.host + namespace_of("net") + namespace_of("ipc");
  machine.devices = launch.gpus > 0
                        ? launch.gpu_identities
                        : fmt::format("{}{}{}", machine.kernel, machine.host, available_cores());
  if (launch.gpus > 0 && !launch.may_share_gpus) machine.capacity = launch.gpus;
  return machine;
}

std::vector<std::string> rdma_ports(const fs::path& devices) {
  std::vector<std::string> ports;
  std::error_code absent;
  for (const fs::path& device : fs::directory_iterator(devices, absent)) {
    for (const fs::path& port : fs::directory_iterator(device / "ports", absent)) {
      if (!first_line(port / "state").ends_with(" ACTIVE")) continue;
      ports.push_back(device.filename().string() + ":" + port.filename().string());
    }
  }
  std::ranges::sort(ports);
  return ports;
}

std::string nvlink_domain(const std::string& report) {
  const auto field = [&](std::string_view name) {
    std::string value;
    const size_t colon = report.find(':', report.find(name));
    if (colon != std::string::npos) std::istringstream(report.substr(colon + 1, 80)) >> value;
    return value;
  };
  // A machine that is in no fabric reports N/A, or zeros.
  const std::string cluster = field("ClusterUUID");
  if (cluster.find_first_not_of("0-N/A") == std::string::npos) return "";
  return cluster + "." + field("CliqueId");
}

}  // namespace shardwright
