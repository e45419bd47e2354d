#include "base/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <string>

namespace shardwright {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

bool on_terminal() { return isatty(STDERR_FILENO) == 1; }

// A line that wraps cannot be redrawn in place.
std::string_view fit_to_terminal(std::string_view text) {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return text;
  return text.substr(0, size.ws_col - 1);
}

// One write, so that the lines of several ranks never interleave.
void write_whole(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

void log_line(std::string_view text) {
  write_whole(fmt::format("{}{}\n", on_terminal() ? kClearLine : "", text));
}

void ProgressLine::update(std::string_view text) {
  using namespace std::chrono_literals;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_draw_) return;
  if (on_terminal()) {
    write_whole(fmt::format("{}{}", kClearLine, fit_to_terminal(text)));
    next_draw_ = now + 100ms;
  } else {
    log_line(text);
    next_draw_ = now + 5s;
  }
}

}  // namespace shardwright
