#include "planner/hardware.h"

#include <array>
#include <filesystem>

#include "planner/data_file.h"

namespace shardwright {
namespace {

constexpr std::string_view kBuiltInHardware =
#include "built_in_hardware.h"
    ;

struct Figure {
  const char* name;
  double Cluster::* member;
  bool is_needed = true;
};

constexpr std::array kFigures = {
    Figure{"bf16_tflops", &Cluster::bf16_tflops},
    Figure{"fp8_tflops", &Cluster::fp8_tflops, false},
    Figure{"fp32_tflops", &Cluster::fp32_tflops, false},
    Figure{"sustained", &Cluster::sustained},
    Figure{"memory_gb", &Cluster::memory_gb},
    Figure{"memory_gb_per_s", &Cluster::memory_gb_per_s},
    Figure{"wave_elements", &Cluster::wave_elements, false},
    Figure{"process_gb", &Cluster::process_gb, false},
    Figure{"node_gpus", &Cluster::node_gpus},
    Figure{"domain_gpus", &Cluster::domain_gpus},
    Figure{"link_gb_per_s", &Cluster::link_gb_per_s},
    Figure{"link_microseconds", &Cluster::link_microseconds},
    Figure{"network_gbit_per_s", &Cluster::network_gbit_per_s},
    Figure{"network_microseconds", &Cluster::network_microseconds},
    Figure{"dollars_per_hour", &Cluster::dollars_per_hour, false},
};

// A kind of link stands for its latency: the time of one step of a collective.
double microseconds_of(const Config& file, const std::string& key, const std::string& usual) {
  constexpr std::array<std::pair<std::string_view, double>, 5> kKinds = {
      {{"nvlink", 1}, {"pcie", 3}, {"infiniband", 4}, {"roce", 6}, {"ethernet", 30}}};
  const std::string kind = lowered(file.text(key, usual));
  for (const auto& [name, microseconds] : kKinds) {
    if (name == kind) return microseconds;
  }
  file.refuse(key, "it must be nvlink, pcie, infiniband, roce or ethernet");
}

Cluster built_in_cluster(const std::string& name);

Cluster read_cluster(const Config& file, std::string name) {
  check_version(file);
  const bool has_base = file.has("base");
  Cluster cluster = has_base ? built_in_cluster(file.text("base")) : Cluster();
  cluster.name = file.text("name", std::move(name));
  cluster.is_cpu = file.flag("cpu", cluster.is_cpu);
  if (!has_base || file.has("link"))
    cluster.link_microseconds = microseconds_of(file, "link", "nvlink");
  if (!has_base || file.has("network")) {
    cluster.network_microseconds = microseconds_of(file, "network", "infiniband");
  }
  for (const auto& [key, member, is_needed] : kFigures) {
    const bool lacks_default = is_needed && cluster.*member == 0;
    const double value = lacks_default ? file.number(key) : file.number(key, cluster.*member);
    if (value < 0 || value > 1e9 || (is_needed && value < 1e-6))
      file.refuse(key, "that is out of range");
    cluster.*member = value;
  }
  for (const char* key : {"node_gpus", "domain_gpus"}) file.size(key, 1);  // Whole numbers.
  if (cluster.sustained > 1) file.refuse("sustained", "it is a share, of at most 1");
  refuse_unread(file);
  return cluster;
}

// "h100" will do for "H100-SXM". Of several such, the first is meant.
Cluster built_in_cluster(const std::string& name) {
  for (const std::string& known : built_in_clusters()) {
    if (lowered(known) != lowered(name) && !lowered(known).starts_with(lowered(name) + "-"))
      continue;
    return read_cluster(Config::parse(kBuiltInHardware, "hardware.json").section(known), known);
  }
  throw InputError("there is no cluster named '{}'; choose from {}, or give a JSON file", name,
                   fmt::join(built_in_clusters(), ", "));
}

}  // namespace

double Cluster::peak(Precision precision) const {
  return 1e12 * std::array{fp32_tflops, bf16_tflops, fp8_tflops}[static_cast<size_t>(precision)];
}

std::vector<std::string> built_in_clusters() {
  return Config::parse(kBuiltInHardware, "").unread();
}

Cluster open_cluster(const std::string& name) {
  if (name.ends_with(".json") || std::filesystem::is_regular_file(name)) {
    return read_cluster(Config::read(name), std::filesystem::path(name).stem());
  }
  return built_in_cluster(name);
}

std::string to_json(const Cluster& cluster) {
  std::string text = fmt::format("{{\n  \"version\": 1,\n  \"cpu\": {}", cluster.is_cpu);
  for (const Figure& figure : kFigures) {
    text += fmt::format(",\n  \"{}\": {:.7g}", figure.name, cluster.*figure.member);
  }
  return text + "\n}\n";
}

}  // namespace shardwright
