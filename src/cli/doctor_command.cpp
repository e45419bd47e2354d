#include "cli/commands.h"
#include "cli/launch_flags.h"
#include "cli/layout_flags.h"
#include "cli/report.h"
#include "probe/advice.h"
#include "probe/measure.h"

namespace shardwright {
namespace {

Report describe_survey(const Survey& survey, const Mesh& mesh) {
  std::vector<Report> devices;
  devices.reserve(survey.ranks.size());
  for (const RankSurvey& rank : survey.ranks) {
    devices.push_back(Report()
                          .add("rank", std::ssize(devices))
                          .add("host", rank.host)
                          .add("rack", rank.rack)
                          .add("device", rank.device)
                          .add("threads", int64_t{rank.threads})
                          .add("interface", rank.interface)
                          .add("rdma", rank.rdma));
  }
  std::vector<Report> links;
  std::vector<std::string> transports;
  for (const Link& link : survey.links) {
    links.push_back(Report()
                        .add("from", int64_t{link.from})
                        .add("to", int64_t{link.to})
                        .add("transport", link.transport)
                        .add("latency_seconds", link.latency)
                        .add("bytes_per_second", link.bandwidth));
    if (std::ranges::count(transports, link.transport) == 0) transports.push_back(link.transport);
  }
  return Report()
      .add("devices", devices)
      .add("transports", transports)
      .add("links", links)
      .add("advice", advise(survey, mesh));
}

}  // namespace

int doctor_command(std::span<const std::string> arguments) {
  Flags flags("doctor",
              "Starts ranks as a job would, measures the links between them, and advises on the "
              "layout. With no layout it takes a rank for each GPU or node, and at least two.",
              "shardwright doctor --tp 8 --dp 2 --nodes 2 --node-rank 0 --rendezvous first:29500");
  LayoutFlags layout;
  LaunchFlags given;
  layout.add_mesh_flags(flags);
  given.add_device_flags(flags);
  given.add_machine_flags(flags);
  if (!flags.parse(arguments)) return 0;

  Job job{.launch = given.launch()};
  const Site& site = job.launch.site;
  Mesh& mesh = job.layout.mesh = layout.strategy(site.nodes).mesh;
  job.gpus = given.find_gpus(job.launch, mesh.ranks());
  if (!flags.given("--tp") && !flags.given("--pp") && !flags.given("--dp") &&
      site.manager.empty()) {
    const int each = static_cast<int>(given.local_ranks.value_or(std::max(job.gpus.count, 1)));
    mesh.data = std::max(each * site.nodes, job.gpus.count == 0 && !given.local_ranks ? 2 : 1);
  }
  add_facts(job.launch, {{"the command", "doctor"}, {"the layout", describe_mesh(mesh)}});
  const Survey survey = measure(job);
  if (site.speaks()) describe_survey(survey, mesh).print(flags.json());
  return 0;
}

}  // namespace shardwright
