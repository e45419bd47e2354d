#pragma once

#include <fmt/format.h>

#include <chrono>
#include <string_view>
#include <utility>

namespace shardwright {

/// Writes one line to standard error, in place of any progress line on the screen.
void log_line(std::string_view text);

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  log_line(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  log_line("warning: " + fmt::format(format, std::forward<Args>(args)...));
}

/// A status on standard error. On a terminal it is redrawn in place; in a log file it is a new line
/// every few seconds.
class ProgressLine {
 public:
  /// Cheap to call often: updates that come too quickly are dropped.
  void update(std::string_view text);
  /// The last state, which always stays visible.
  static void finish(std::string_view text) { log_line(text); }

 private:
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace shardwright
