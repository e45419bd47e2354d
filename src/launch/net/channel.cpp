#include "launch/net/channel.h"

#include <openssl/crypto.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/wire.h"
#include "launch/net/token.h"

namespace shardwright {
namespace {

constexpr std::string_view kName = "shardwright ";
constexpr std::string_view kGreeting = "shardwright 001 ";  // Raise it when a message changes.
constexpr size_t kNonceDigits = 32;
constexpr size_t kLengthBytes = sizeof(uint64_t);

}  // namespace

Channel::Channel(Descriptor socket, std::string token, Side side)
    : socket_(std::move(socket)),
      state_(State::greeting),
      side_(side),
      key_(std::move(token)),
      nonce_(random_name(kNonceDigits)) {
  output_ = std::string(kGreeting) + nonce_;
}

void Channel::send(std::string_view message) {
  if (state_ < State::open) held_.emplace_back(message);
  if (state_ == State::open) frame(message);
  write_some();
}

std::optional<std::string> Channel::receive() {
  if (is_over()) return std::nullopt;
  std::optional<std::string> message = state_ == State::open ? take_message() : std::nullopt;
  if (message) return message;
  write_some();
  read_some();
  if (state_ == State::greeting) take_greeting();
  if (state_ == State::proving) take_proof();
  if (state_ == State::open) message = take_message();
  if (!message && input_ended_) end(State::closed, *input_ended_);
  return message;
}

void Channel::hang_up() { end(State::closed, "hung up"); }

pollfd Channel::interest() const {
  return {is_over() ? -1 : socket(), static_cast<short>(POLLIN | (has_unsent() ? POLLOUT : 0))};
}

void Channel::read_some() {
  std::array<char, 1 << 16> buffer;
  while (!input_ended_) {
    const ssize_t count = recv(socket(), buffer.data(), buffer.size(), 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count <= 0) input_ended_ = count == 0 ? "the connection closed" : system_error_text();
    if (count > 0) input_.append(buffer.data(), count);
    if (state_ != State::open) return;  // A stranger fills no more than one buffer.
  }
}

void Channel::write_some() {
  if (!has_unsent()) return;
  const ssize_t count = ::send(socket(), output_.data(), output_.size(), MSG_NOSIGNAL);
  if (count >= 0) {
    output_.erase(0, count);
  } else if (errno != EAGAIN && errno != EINTR) {
    const std::string reason = system_error_text();
    output_.clear();
    read_some();  // The peer's last words may say why it left.
    input_ended_ = reason;
  }
}

void Channel::end(State state, std::string reason) {
  if (is_over()) return;
  write_some();
  shutdown(socket(), SHUT_RDWR);
  state_ = state;
  reason_ = std::move(reason);
}

void Channel::take_greeting() {
  if (input_.size() < kGreeting.size() + kNonceDigits) return;
  const std::string theirs = input_.substr(kGreeting.size(), kNonceDigits);
  // A socket that calls an unused port of its own machine can be connected to itself.
  if (!input_.starts_with(kName) || theirs == nonce_) {
    end(State::closed, "it is not Shardwright");
  } else if (!input_.starts_with(kGreeting)) {
    end(State::refused, "it runs another version of Shardwright");
  } else {
    input_.erase(0, kGreeting.size() + kNonceDigits);
    key_ = sign(key_, side_ == Side::caller ? nonce_ + theirs : theirs + nonce_);
    state_ = State::proving;
    if (side_ == Side::caller) output_ += signature(side_, sent_++, "");
    write_some();
  }
}

// The host signs nothing for a stranger, who could use that to guess a weak token at leisure.
void Channel::take_proof() {
  if (input_.size() < kSignatureBytes) return;
  const Side other = side_ == Side::host ? Side::caller : Side::host;
  const bool proved =
      CRYPTO_memcmp(input_.data(), signature(other, received_++, "").data(), kSignatureBytes) == 0;
  input_.erase(0, kSignatureBytes);
  if (side_ == Side::host) {
    output_ += proved ? signature(side_, sent_++, "") : std::string(kSignatureBytes, '\0');
  }
  if (!proved) {
    end(State::refused, "its job token differs");
    return;
  }
  state_ = State::open;
  for (const std::string& message : std::exchange(held_, {})) frame(message);
  write_some();
}

std::optional<std::string> Channel::take_message() {
  if (input_.size() < kLengthBytes) return std::nullopt;
  const size_t overhead = kLengthBytes + (key_.empty() ? 0 : kSignatureBytes);
  const auto length = from_bytes<uint64_t>(input_);
  if (input_.size() < overhead || input_.size() - overhead < length) return std::nullopt;
  std::string message = input_.substr(overhead, length);
  const Side other = side_ == Side::host ? Side::caller : Side::host;
  if (!key_.empty() &&
      CRYPTO_memcmp(&input_[kLengthBytes], signature(other, received_++, message).data(),
                    kSignatureBytes) != 0) {
    end(State::closed, "a message was altered on its way");
    return std::nullopt;
  }
  input_.erase(0, overhead + length);
  return message;
}

void Channel::frame(std::string_view message) {
  output_ += to_bytes<uint64_t>(message.size());
  if (!key_.empty()) output_ += signature(side_, sent_++, message);
  output_ += message;
}

std::string Channel::signature(Side sender, uint64_t number, std::string_view message) const {
  return sign(key_, (to_bytes(sender) + to_bytes(number)).append(message));
}

}  // namespace shardwright
