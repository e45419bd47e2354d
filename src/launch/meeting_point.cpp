#include "launch/meeting_point.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "files/checksum.h"
#include "launch/net/token.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

// IPv4 first. A link-local address means nothing on another machine.
std::string list_own_endpoints(int port) {
  std::vector<Interface> interfaces = list_interfaces();
  std::ranges::stable_partition(interfaces, [](const Interface& each) {
    return each.address.find(':') == std::string::npos;
  });
  std::string text;
  for (const auto& [name, address] : interfaces) {
    if (is_loopback(address) || address.starts_with("fe80:")) continue;
    text += Endpoint{address, port}.text() + "\n";
  }
  return text;
}

std::vector<Endpoint> read_endpoints(const fs::path& note) {
  std::vector<Endpoint> endpoints;
  std::error_code absent;
  const fs::directory_iterator refresh(note.parent_path(), absent);  // NFS remembers its absence.
  std::ifstream file(note);
  for (std::string line; std::getline(file, line);) {
    if (const auto endpoint = Endpoint::parse(line)) endpoints.push_back(*endpoint);
  }
  return endpoints;
}

}  // namespace

MeetingPoint::MeetingPoint(const Launch& launch) : rendezvous_(*launch.site.rendezvous) {
  if (rendezvous_.host == "localhost") rendezvous_.host = "127.0.0.1";
  if (!rendezvous_.host.empty()) return;
  note_ = (launch.folder ? *launch.folder : config_folder()) /
          fmt::format(".meeting-{:x}", checksum(launch.site.job));
}

MeetingPoint::~MeetingPoint() {
  if (wrote_note_) unlink(note_->c_str());
}

bool MeetingPoint::is_local() const {
  return is_address(rendezvous_.host) && is_loopback(rendezvous_.host);
}

// What a name leads to here says nothing about where the others' calls will arrive.
Descriptor MeetingPoint::listen() {
  if (!note_)
    return listen_at({is_address(rendezvous_.host) ? rendezvous_.host : "", rendezvous_.port});
  Descriptor listener = listen_at({});
  fs::create_directories(note_->parent_path());
  write_file_atomically(*note_, list_own_endpoints(local_end(listener.get()).port));
  wrote_note_ = true;
  return listener;
}

Descriptor MeetingPoint::listen_as_successor(const std::string& address) const {
  return listen_at({is_loopback(address) && !is_local() ? "" : address});
}

std::optional<Endpoint> MeetingPoint::next() {
  std::vector<Endpoint> endpoints;
  if (note_) {
    endpoints = read_endpoints(*note_);
  } else {
    for (const std::string& address : resolve(rendezvous_.host)) {
      endpoints.push_back({address, rendezvous_.port});
    }
  }
  if (endpoints.empty()) return std::nullopt;
  return endpoints[tries_++ % endpoints.size()];
}

std::string MeetingPoint::text() const {
  return note_ ? "the address that it will write to " + note_->string() : rendezvous_.text();
}

}  // namespace shardwright
