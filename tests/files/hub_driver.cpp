// hub_driver ID [--without-weights]: prints the model's snapshot folder.

#include <filesystem>
#include <iterator>

#include "base/error.h"
#include "base/log.h"
#include "files/hub.h"

int main(int argc, char** argv) {
  using namespace shardwright;
  try {
    const ModelFiles wanted = argc > 2 ? ModelFiles::without_weights : ModelFiles::with_weights;
    fmt::println("{}", fetch_hub_model(argv[1], wanted).string());
  } catch (const InputError& error) {
    log_line(error.what());
    return 2;
  } catch (const Failure& error) {
    log_line(error.what());
    return 1;
  }
  if (std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}) > 1) {
    log_line("a thread is still running");
    return 3;
  }
  return 0;
}
