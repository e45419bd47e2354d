#pragma once

#include <sys/types.h>

#include <functional>

#include "files/file.h"

namespace shardwright {

/// Runs the head in a child, since a launcher can have no threads. It ends with this object, or
/// with this process.
class HeadProcess {
 public:
  /// Returns once `body` has called its argument. Throws what it threw before that.
  using Body = std::function<void(const std::function<void()>& started)>;
  explicit HeadProcess(const Body& body);
  HeadProcess(const HeadProcess&) = delete;
  HeadProcess& operator=(const HeadProcess&) = delete;
  ~HeadProcess();

  bool has_ended() const;
  /// Waits for `body` to return, and throws what it threw.
  void wait();

 private:
  void await_word();
  void end();

  pid_t pid_ = 0;
  Descriptor reports_;
};

}  // namespace shardwright
