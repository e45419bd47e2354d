#include "launch/local_ranks.h"

#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <optional>
#include <thread>

#include "base/error.h"
#include "files/file.h"
#include "launch/cores.h"

namespace shardwright {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

// Signals that the caller ignores, as under nohup, stay ignored.
sigset_t watched_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (number != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  return signals;
}

Descriptor listen_on_loopback(int& port) {
  Descriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  if (bind(listener.get(), generic, length) != 0 || listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), generic, &length) != 0) {
    throw Failure("cannot listen on 127.0.0.1, where ranks meet: {}", system_error_text());
  }
  port = ntohs(address.sin_port);
  return listener;
}

// The child's side: runs `main`, and leaves its result or its error in `report`.
[[noreturn]] void be_rank(const RankSeat& seat, const RankMain& main, const File& report,
                          pid_t parent) {
  // Ctrl-C reaches the whole process group. It stays blocked here, so that the launcher decides.
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  sigprocmask(SIG_SETMASK, &interrupt, nullptr);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kFailed);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // Libraries log there, but it is for the result alone.

  int status = 0;
  std::string text;
  try {
    pin_to(processors_for(available_cores(), seat.ranks, seat.threads, seat.rank));
    text = main(seat);
  } catch (const std::exception& error) {
    status = dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailed;
    text = error.what();
  }
  try {
    report.write_at(0, text.data(), std::ssize(text));
  } catch (const Failure&) {
    status = kFailed;
  }
  std::fflush(nullptr);
  _exit(status);  // The destructors that remain belong to the launcher.
}

class RankProcess {
 public:
  RankProcess(const RankSeat& seat, const RankMain& main) : rank_(seat.rank) {
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ < 0) throw Failure("cannot start rank {}: {}", rank_, system_error_text());
    if (pid_ == 0) be_rank(seat, main, report_, parent);
  }
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess() {
    if (status_) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }

  void poll() {
    int status = 0;
    if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  }
  bool succeeded() const { return status_ == 0; }
  bool failed() const { return status_ && *status_ != 0; }
  bool killed() const { return status_ && WIFSIGNALED(*status_); }

  std::string report() const {
    std::string text(report_.size(), '\0');
    report_.read_at(0, text.data(), std::ssize(text));
    return text;
  }

  [[noreturn]] void throw_reason() const {
    if (killed()) {
      const int number = WTERMSIG(*status_);
      throw Failure("rank {} (pid {}) was ended by signal {} ({}){}", rank_, pid_, number,
                    strsignal(number),
                    number == SIGKILL ? "; if the system ran out of memory, lower --micro-batch "
                                        "or --seq-len"
                                      : "");
    }
    const std::string reason = report();
    if (reason.empty()) throw Failure("rank {} exited with {}", rank_, WEXITSTATUS(*status_));
    if (WEXITSTATUS(*status_) == kBadInput) throw InputError("{}", reason);
    throw Failure("rank {}: {}", rank_, reason);
  }

 private:
  int rank_;
  File report_ = File::scratch();
  pid_t pid_ = -1;
  std::optional<int> status_;
};

// A death makes its peers fail too, so look for one before believing a peer's complaint.
[[noreturn]] void throw_first_cause(std::deque<RankProcess>& processes,
                                    const RankProcess& noticed) {
  if (!noticed.killed()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  for (RankProcess& process : processes) {
    process.poll();
    if (process.killed()) process.throw_reason();
  }
  noticed.throw_reason();
}

void supervise(std::deque<RankProcess>& processes) {
  const sigset_t signals = watched_signals();
  while (!std::ranges::all_of(processes, &RankProcess::succeeded)) {
    const int number = sigwaitinfo(&signals, nullptr);
    if (number > 0 && number != SIGCHLD) throw Interrupted(number);
    for (RankProcess& process : processes) {
      process.poll();
      if (process.failed()) throw_first_cause(processes, process);
    }
  }
}

}  // namespace

DeferSignals::DeferSignals() {
  const sigset_t signals = watched_signals();
  sigprocmask(SIG_BLOCK, &signals, &earlier_);
}

DeferSignals::~DeferSignals() { sigprocmask(SIG_SETMASK, &earlier_, nullptr); }

std::vector<std::string> run_ranks(
    int ranks, int threads, const RankMain& main,
    const std::function<void(const std::vector<pid_t>&)>& on_started) {
  std::signal(SIGCHLD, SIG_DFL);  // If inherited as ignored, no child could be waited for.
  const DeferSignals deferred;
  RankSeat seat{.ranks = ranks, .threads = threads};
  const Descriptor listener = listen_on_loopback(seat.port);
  seat.listener = listener.get();
  std::fflush(nullptr);

  std::deque<RankProcess> processes;
  std::vector<pid_t> pids;
  for (seat.rank = 0; seat.rank < ranks; ++seat.rank) {
    pids.push_back(processes.emplace_back(seat, main).pid());
  }
  if (on_started) on_started(pids);
  supervise(processes);

  std::vector<std::string> results;
  results.reserve(ranks);
  for (const RankProcess& process : processes) results.push_back(process.report());
  return results;
}

}  // namespace shardwright
