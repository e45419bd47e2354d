#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "launch/messages.h"

namespace shardwright {

/// The coordinator's lines to the launchers, by their machines' ids. Nothing comes out of it from
/// a caller that lacks the token.
class Switchboard {
 public:
  /// A job of one machine has no listener.
  Switchboard(const Descriptor* listener, std::string token, const AwakeClock& clock)
      : listener_(listener), token_(std::move(token)), clock_(clock) {}

  /// A line for the launcher that this is inside.
  Channel connect_locally();
  void add_interests(std::vector<pollfd>& interests) const;

  std::vector<std::pair<std::string, control::Message>> receive();
  void send(const std::string& id, control::Message message);
  void broadcast(const control::Message& message);
  void drop(const std::string& id);

  bool has(const std::string& id) const { return find(id) != nullptr; }
  /// Why a machine that has called is gone, if it is.
  std::optional<std::string> trouble(const std::string& id, double timeout) const;
  bool all_have_hung_up() const;
  /// This machine's address as the first caller from elsewhere reached it.
  const std::string& own_address() const { return own_address_; }

 private:
  struct Line {
    Channel channel;
    std::string caller;  // Its address.
    double heard = 0;
    std::string id;  // Empty until it says Hello.
  };

  void accept_callers();
  void drop_strangers();
  const Line* find(const std::string& id) const;

  const Descriptor* listener_;
  std::string token_;
  const AwakeClock& clock_;
  std::list<Line> lines_;
  std::string own_address_;
  Every complaints_{5};
};

}  // namespace shardwright
