#include "comm/ucx/logged_failures.h"

#include <strings.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "launch/lifeline.h"

// UCC has a copy of UCX's log, with the same types, and installs no header for it.
extern "C" void ucc_log_push_handler(ucs_log_func_t handler);

namespace shardwright {
namespace {

// UCC runs only on the thread that calls it.
thread_local std::array<char, 256> first_error{};

ucs_log_func_rc_t keep_error(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                             ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                             const char* format, va_list arguments) {
  if (level != UCS_LOG_LEVEL_ERROR) return UCS_LOG_FUNC_RC_CONTINUE;
  if (first_error[0] == '\0') {
    std::vsnprintf(first_error.data(), first_error.size(), format, arguments);
  }
  return UCS_LOG_FUNC_RC_STOP;
}

}  // namespace

void watch_ucc_log() {
  const char* level = std::getenv("UCC_LOG_LEVEL");
  if (level != nullptr && strcasecmp(level, "fatal") == 0) {
    throw InputError("UCC_LOG_LEVEL={} would hide failed sums; unset it", level);
  }
  static std::once_flag installed;
  std::call_once(installed, ucc_log_push_handler, keep_error);
  first_error = {};
}

void check_ucc_log() {
  if (first_error[0] != '\0') throw LinkFailure("UCC failed: {}", first_error.data());
}

}  // namespace shardwright
