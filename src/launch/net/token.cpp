#include "launch/net/token.h"

#include <fcntl.h>
#include <openssl/hmac.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "files/environment.h"
#include "files/file.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

// Machines that share a home may all try at once. A link is whole, and only the first is made.
void create_token_file(const fs::path& path) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const std::string draft = path.string() + "." + random_name(16);
  const std::string text = random_name(64) + "\n";
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const bool made =
      file.get() >= 0 && write(file.get(), text.data(), text.size()) == std::ssize(text) &&
      fsync(file.get()) == 0 && (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const std::string reason = system_error_text();
  unlink(draft.c_str());
  if (made) return;
  throw InputError("cannot create {}: {}; set SHARDWRIGHT_TOKEN to one secret on every machine",
                   path.string(), reason);
}

}  // namespace

fs::path config_folder() {
  if (const auto folder = first_variable({"XDG_CONFIG_HOME"})) return *folder + "/shardwright";
  if (const auto home = first_variable({"HOME"})) return *home + "/.config/shardwright";
  throw InputError("HOME is not set; set it, or SHARDWRIGHT_TOKEN to one secret on every machine");
}

std::string job_token() {
  std::optional<std::string> token = first_variable({"SHARDWRIGHT_TOKEN"});
  std::string source = "SHARDWRIGHT_TOKEN";
  if (!token) {
    source = config_folder() / "token";
    if (!fs::exists(source)) create_token_file(source);
    const fs::perms others = fs::perms::group_all | fs::perms::others_all;
    if ((fs::status(source).permissions() & others) != fs::perms::none) {
      throw InputError("other users can open the job token; run chmod 600 {}", source);
    }
    token = read_file(source);
  }
  token->erase(token->find_last_not_of(" \r\n") + 1);
  if (token->empty()) throw InputError("{} is blank; remove it, or give it a secret", source);
  return *token;
}

std::string random_name(int digits) {
  std::string name(digits, '\0');
  if (getrandom(name.data(), name.size(), 0) != digits) {
    throw Failure("cannot draw random bytes: {}", system_error_text());
  }
  for (char& digit : name) digit = "0123456789abcdef"[digit & 15];
  return name;
}

std::string sign(std::string_view key, std::string_view text) {
  std::string signature(kSignatureBytes, '\0');
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(),
           reinterpret_cast<unsigned char*>(signature.data()), nullptr) == nullptr) {
    throw Failure("OpenSSL could not compute an HMAC");
  }
  return signature;
}

}  // namespace shardwright
