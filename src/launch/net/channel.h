#pragma once

#include <poll.h>

#include <optional>
#include <string>
#include <vector>

#include "files/file.h"

namespace shardwright {

/// Whole messages over a socket, with no call that blocks.
///
/// Over a network, the two ends first swap random numbers, and make a key from those and the job's
/// token. The caller proves that it has the key, and then the host does. Every later message is
/// signed with its direction and number, so none can be forged or replayed. None is encrypted.
class Channel {
 public:
  enum class Side : char { caller, host };
  enum class State { greeting, proving, open, closed, refused };

  /// Between a process and its child, or itself.
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}
  Channel(Descriptor socket, std::string token, Side side);

  void send(std::string_view message);
  std::optional<std::string> receive();
  /// Ends it for the peer too, even though forked children have the socket.
  void hang_up();

  State state() const { return state_; }
  bool is_over() const { return state_ >= State::closed; }
  bool has_unsent() const { return !output_.empty() && !is_over(); }
  /// Why it is over.
  const std::string& reason() const { return reason_; }
  int socket() const { return socket_.get(); }
  pollfd interest() const;

 private:
  void read_some();
  void write_some();
  void end(State state, std::string reason);
  void take_greeting();
  std::optional<std::string> take_message();
  void take_proof();
  void frame(std::string_view message);
  std::string signature(Side sender, uint64_t number, std::string_view message) const;

  Descriptor socket_;
  State state_ = State::open;
  std::string reason_;
  std::string input_;
  std::string output_;
  std::optional<std::string> input_ended_;

  Side side_ = Side::caller;
  std::string key_;  // The token, until the greeting comes. Empty if nothing is signed.
  std::string nonce_;
  std::vector<std::string> held_;  // Until the peer has proved itself.
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
};

}  // namespace shardwright
