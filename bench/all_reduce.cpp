// Our side of comm.py. Usage: all_reduce_bench RANKS BYTES:CALLS...
// For each size it prints the median seconds of a call, as peers/all_reduce.py does.

#include <ATen/ops/zeros.h>

#include <algorithm>

#include "comm/generation.h"
#include "launch/launch.h"
#include "ops/cpu/set_up.h"

namespace shardwright {
namespace {

double median_seconds(Communicator& group, int64_t bytes, int calls) {
  const at::Tensor values = at::zeros({bytes / 4});
  std::vector<double> seconds;
  for (int call = -calls / 4; call < calls; ++call) {
    const double start = steady_seconds();
    group.all_reduce(values)->wait();
    if (call >= 0) seconds.push_back(steady_seconds() - start);
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

std::string time_sizes(const RankSeat& seat, std::span<const std::string> sizes) {
  set_up_cpu(seat.threads);
  Generation generation(seat, {});
  std::string lines;
  for (const std::string& size : sizes) {
    const int calls = std::stoi(size.substr(size.find(':') + 1));
    lines += fmt::format("{}\n", median_seconds(generation.everyone(), std::stoll(size), calls));
  }
  generation.leave();
  return lines;
}

}  // namespace
}  // namespace shardwright

int main(int count, char** arguments) try {
  using namespace shardwright;
  const std::vector<std::string> words(arguments, arguments + count);
  const auto main = [&](const RankSeat& seat) {
    return time_sizes(seat, std::span(words).subspan(2));
  };
  fmt::print("{}", run_ranks({.ranks = std::stoi(words.at(1)), .threads = 1}, main).front());
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
