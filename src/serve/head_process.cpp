#include "serve/head_process.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "base/wire.h"
#include "launch/messages.h"

namespace shardwright {
namespace {

[[noreturn]] void be_head(const HeadProcess::Body& body, int socket, pid_t parent) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  std::signal(SIGPIPE, SIG_IGN);
  const auto report = [&](const control::Error& error) {
    std::fflush(nullptr);
    const std::string message = to_bytes(error);
    send(socket, message.data(), message.size(), MSG_NOSIGNAL);
  };
  try {
    body([&] { report({}); });
    report({});
  } catch (const std::exception& error) {
    report(control::Error::from(error));
  }
  _exit(0);
}

}  // namespace

HeadProcess::HeadProcess(const Body& body) {
  std::array<int, 2> ends{};
  const pid_t parent = getpid();
  std::fflush(nullptr);
  const bool connected = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0;
  pid_ = connected ? fork() : -1;
  if (pid_ < 0) throw Failure("cannot start the head: {}", system_error_text());
  if (pid_ == 0) be_head(body, ends[1], parent);
  close(ends[1]);
  reports_ = Descriptor(ends[0]);
  await_word();
}

HeadProcess::~HeadProcess() { end(); }

bool HeadProcess::has_ended() const {
  pollfd interest{reports_.get(), POLLIN};
  return poll(&interest, 1, 0) > 0;
}

void HeadProcess::wait() { await_word(); }

void HeadProcess::await_word() {
  std::string report(1 << 16, '\0');
  report.resize(std::max<ssize_t>(recv(reports_.get(), report.data(), report.size(), 0), 0));
  const control::Error error = report.empty() ? control::Error{"the head's process was killed"}
                                              : from_bytes<control::Error>(report);
  if (!error.text.empty()) end();
  error.raise();
}

void HeadProcess::end() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

}  // namespace shardwright
