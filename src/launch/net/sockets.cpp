#include "launch/net/sockets.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <memory>

#include "base/error.h"

namespace shardwright {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList look_up(const Endpoint& endpoint, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
}

Endpoint describe(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const bool on_internet = address->sa_family == AF_INET || address->sa_family == AF_INET6;
  const socklen_t length =
      address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  if (!on_internet || getnameinfo(address, length, host.data(), host.size(), port.data(),
                                  port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  // As a socket that serves both families reports an IPv4 address.
  constexpr std::string_view kMapped = "::ffff:";
  const std::string text = host.data();
  return {text.starts_with(kMapped) ? text.substr(kMapped.size()) : text, std::stoi(port.data())};
}

Endpoint end_of(int socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  return ask(socket, generic, &length) == 0 ? describe(generic) : Endpoint();
}

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

std::optional<Descriptor> try_to_listen(const Endpoint& where) {
  const AddressList address = look_up(where, AI_NUMERICHOST);
  if (!address) return std::nullopt;
  Descriptor listener(socket(address->ai_family, SOCK_STREAM | kFlags, 0));
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address->ai_family == AF_INET6) set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(listener.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return std::nullopt;
  }
  return listener;
}

}  // namespace

std::optional<Endpoint> Endpoint::parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0) return std::nullopt;
  Endpoint endpoint{text.substr(0, colon)};
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data() + colon + 1, end, endpoint.port).ptr != end) return std::nullopt;
  if (endpoint.host.size() > 2 && endpoint.host.starts_with('[') && endpoint.host.ends_with(']')) {
    endpoint.host = endpoint.host.substr(1, endpoint.host.size() - 2);
  } else if (endpoint.host.find_first_of(":/[] ") != std::string::npos) {
    return std::nullopt;
  }
  return endpoint.port > 0 && endpoint.port < 65536 ? std::optional(endpoint) : std::nullopt;
}

std::string Endpoint::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

bool is_address(const std::string& host) { return look_up({host}, AI_NUMERICHOST) != nullptr; }

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

std::vector<std::string> resolve(const std::string& host) {
  std::vector<std::string> addresses;
  const AddressList found = look_up({host}, 0);
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    addresses.push_back(describe(each->ai_addr).host);
  }
  return addresses;
}

Descriptor listen_at(const Endpoint& where) {
  auto listener = try_to_listen({where.host.empty() ? "::" : where.host, where.port});
  if (!listener && where.host.empty()) listener = try_to_listen({"0.0.0.0", where.port});
  if (listener) return std::move(*listener);
  const bool elsewhere = errno == EADDRNOTAVAIL;
  throw InputError("cannot listen at {}: {}; --rendezvous must name {}", where.text(),
                   system_error_text(),
                   elsewhere ? "the machine that has --node-rank 0" : "a port that is free");
}

std::optional<Descriptor> accept_from(const Descriptor& listener) {
  Descriptor socket(accept4(listener.get(), nullptr, nullptr, kFlags));
  if (socket.get() < 0) return std::nullopt;
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

std::optional<Descriptor> start_connecting(const Endpoint& to) {
  const AddressList address = look_up(to, AI_NUMERICHOST);
  if (!address) return std::nullopt;
  Descriptor made(socket(address->ai_family, SOCK_STREAM | kFlags, 0));
  set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
  if (connect(made.get(), address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS) {
    return std::nullopt;
  }
  return made;
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | kFlags, 0, ends.data()) != 0) {
    throw Failure("cannot make a socket for a rank: {}", system_error_text());
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Endpoint local_end(int socket) { return end_of(socket, getsockname); }
Endpoint remote_end(int socket) { return end_of(socket, getpeername); }

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw Failure("cannot list interfaces: {}", system_error_text());
  std::vector<Interface> interfaces;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || (each->ifa_flags & IFF_UP) == 0) continue;
    const std::string address = describe(each->ifa_addr).host;
    if (!address.empty()) interfaces.push_back({each->ifa_name, address});
  }
  freeifaddrs(first);
  return interfaces;
}

}  // namespace shardwright
