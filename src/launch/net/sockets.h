#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "files/file.h"

// Every socket made here is non-blocking. Addresses are numeric, in IPv4 or IPv6.
namespace shardwright {

struct Endpoint {
  std::string host;  ///< A name or an address.
  int port = 0;

  /// Reads "HOST:PORT" or "[IPV6]:PORT".
  static std::optional<Endpoint> parse(const std::string& text);
  std::string text() const;
};

bool is_address(const std::string& host);
bool is_loopback(const std::string& address);
/// Empty if the name is unknown, which it may be only for now.
std::vector<std::string> resolve(const std::string& host);

/// An empty host is every address, and port 0 is any port. Throws InputError.
Descriptor listen_at(const Endpoint& where);
/// Nothing if no one is waiting.
std::optional<Descriptor> accept_from(const Descriptor& listener);
/// The first use of the socket tells whether it worked, unless `errno` says now that it cannot.
std::optional<Descriptor> start_connecting(const Endpoint& to);
std::pair<Descriptor, Descriptor> socket_pair();

// The host is empty for one of a pair.
Endpoint local_end(int socket);
Endpoint remote_end(int socket);

struct Interface {
  std::string name;
  std::string address;
};

/// Those that are up, loopback included; an entry for each address.
std::vector<Interface> list_interfaces();

}  // namespace shardwright
