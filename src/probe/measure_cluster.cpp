#include "probe/measure_cluster.h"

#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>

#include "base/wire.h"
#include "gpu/gpu.h"
#include "runtime/device.h"

namespace shardwright {
namespace {

struct Rates {
  double flops = 0;
  double memory = 0;
  double link = 0;
  double latency = 0;
  double idle_bytes = 0;
  double device_bytes = 0;
};

// The median of some runs that all ranks start together, after one to warm up.
template <typename Work>
double seconds_of(Communicator& everyone, const at::Tensor& token, int runs, Work work) {
  std::vector<double> seconds;
  for (int run = 0; run <= runs; ++run) {
    everyone.all_reduce(token)->wait();
    token.item();
    const double start = steady_seconds();
    work();
    token.item();  // Waits for a GPU.
    if (run > 0) seconds.push_back(steady_seconds() - start);
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

Rates measure_rates(const Job& job, const RankSeat& seat) {
  const RankDevice device(job, seat);
  Generation generation(seat, device.connection(seat));
  Communicator& everyone = generation.everyone();
  const Doing doing(seat.rendezvous.lifeline(), "timing its kernels", Doing::waiting);
  const bool is_cpu = job.gpus.count == 0;
  const at::Tensor token = at::full({1}, 0, device.options().dtype(at::kFloat));
  const auto time = [&](int runs, auto work) { return seconds_of(everyone, token, runs, work); };
  Rates rates{.idle_bytes = is_cpu ? static_cast<double>(device.peak_bytes()) : 0,
              .device_bytes = is_cpu ? 0 : static_cast<double>(free_gpu_bytes())};

  const int64_t side = is_cpu ? 1152 : 8192;
  const at::Tensor factor = at::rand({side, side}, device.options());
  const auto repeats = static_cast<int>(is_cpu ? divide_up(seat.threads, 2) : 20);
  rates.flops = 2.0 * repeats * side * side * side / time(41, [&] {
                  for (int each = 0; each < repeats; ++each)
                    device.products().product(factor, factor.t());
                });

  // The update, on far more than any cache holds.
  const int64_t count = is_cpu ? int64_t{8} << 20 : int64_t{128} << 20;
  const auto vector = [&] { return at::full({count}, 0.5, token.options()); };
  const at::Tensor values = vector();
  const at::Tensor gradient = vector();
  const Kernels::Moments moments{vector(), vector()};
  const at::Tensor one = at::full({}, 1, token.options());
  rates.memory =
      28.0 * count / time(9, [&] {
        device.kernels().adamw(values, moments, gradient, one, {1, 1e-3, 0.9, 0.99, 1e-8});
      });

  const double others = everyone.size() - 1;
  const at::Tensor message = gradient.zero_().narrow(0, 0, count / 8);
  rates.latency = time(51, [&] { everyone.all_reduce(token)->wait(); }) / (8 + 2 * others);
  rates.link = 2 * others / (others + 1) * message.nbytes() /
               time(9, [&] { everyone.all_reduce(message)->wait(); });
  generation.leave();
  return rates;
}

}  // namespace

Cluster measure_cluster(const Job& job, int64_t host_bytes) {
  Launch launch = job.launch;
  const int ranks = launch.ranks = job.layout.mesh.ranks();
  Rates mean;
  for (const std::string& result : run_ranks(launch, [&](const RankSeat& seat) {
         Rates rates;
         with_plain_errors([&] { rates = measure_rates(job, seat); });
         return to_bytes(rates);
       })) {
    const auto rates = from_bytes<Rates>(result);
    for (const auto member : {&Rates::flops, &Rates::memory, &Rates::link, &Rates::latency,
                              &Rates::idle_bytes, &Rates::device_bytes}) {
      mean.*member += rates.*member / ranks;
    }
  }
  const bool is_cpu = job.gpus.count == 0;
  const double link = ranks > 1 ? mean.link : mean.memory;
  const double microseconds = std::max(0.01, 1e6 * mean.latency);
  // Only the precision that was timed has a rate, and under FP8 the bf16 that goes with it.
  const double tflops = mean.flops / 1e12;
  const bool is_fp8 = job.precision == Precision::fp8;
  return {.name = is_cpu ? "this machine's CPU ranks" : job.gpus.name,
          .is_cpu = is_cpu,
          .bf16_tflops = is_fp8 && !is_cpu ? tflops / 2 : tflops,
          .fp8_tflops = is_fp8 ? tflops : 0,
          .fp32_tflops = job.precision == Precision::fp32 ? tflops : 0,
          .sustained = 1,
          .memory_gb = (is_cpu ? static_cast<double>(host_bytes) / ranks : mean.device_bytes) / 1e9,
          .memory_gb_per_s = mean.memory / 1e9,
          .wave_elements = is_cpu ? 0 : Cluster().wave_elements,
          .process_gb = mean.idle_bytes / 1e9,
          .node_gpus = static_cast<double>(ranks),
          .domain_gpus = static_cast<double>(ranks),
          .link_gb_per_s = link / 1e9,
          .link_microseconds = microseconds,
          .network_gbit_per_s = 8 * link / 1e9,
          .network_microseconds = microseconds};
}

}  // namespace shardwright
