#include "files/hub_client.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "files/environment.h"
#include "files/hub_cache.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr int kMostRedirects = 10;
constexpr int kLookUpRetries = 2;
constexpr int kDownloadRetries = 5;
constexpr int64_t kQuietBytes = 10'000'000;  // A smaller download shows no progress.

std::string trimmed(std::string_view text, std::string_view unwanted) {
  text.remove_prefix(std::min(text.find_first_not_of(unwanted), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(unwanted) + 1));
}

std::optional<int64_t> parse_count(const std::string& text) {
  int64_t count = -1;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count < 0 ? std::nullopt : std::optional(count);
}

int64_t timeout_seconds(const char* variable, int64_t usual) {
  const int64_t seconds = parse_count(first_variable({variable}).value_or("")).value_or(0);
  return seconds == 0 ? usual : std::min<int64_t>(seconds, 86'400);
}

std::string find_token() {
  std::optional<std::string> text = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (!text) {
    const auto named = first_variable({"HF_TOKEN_PATH"});
    const fs::path path = named ? fs::path(*named) : hub_home() / "token";
    std::error_code unreadable;
    if (fs::is_regular_file(path, unreadable)) text = read_file(path);
  }
  std::string token = trimmed(text.value_or(""), " \t\r\n");
  if (std::ranges::any_of(token, [](char letter) { return letter <= ' ' || letter > '~'; })) {
    throw InputError("the Hugging Face token is not one word; set HF_TOKEN to the token alone");
  }
  return token;
}

void back_off(int failures) {
  std::this_thread::sleep_for(std::chrono::milliseconds(250 << failures));
}

// A redirect's "x-linked-" headers describe the file that it points to.
std::string file_header(const HttpResponse& response, const char* linked, const char* own) {
  return response.header(response.headers.contains(linked) ? linked : own);
}

bool describes_file(const HttpResponse& response) {
  return response.headers.contains("x-linked-etag") && response.headers.contains("x-linked-size");
}

// True also for an etag that is no hash, as a mirror may give.
bool matches_etag(std::string_view contents, const std::string& etag) {
  const bool git = is_commit_hash(etag);
  if (!git && (etag.size() != 64 || !trimmed(etag, "0123456789abcdef").empty())) return true;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const std::string heading = git ? fmt::format("blob {}{}", contents.size(), '\0') : "";
  std::vector<unsigned char> digest(etag.size() / 2);
  if (EVP_DigestInit_ex(hash.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) != 1 ||
      EVP_DigestUpdate(hash.get(), heading.data(), heading.size()) != 1 ||
      EVP_DigestUpdate(hash.get(), contents.data(), contents.size()) != 1 ||
      EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr) != 1) {
    throw Failure("OpenSSL cannot compute the hash of a download");
  }
  return fmt::format("{:02x}", fmt::join(digest, "")) == etag;
}

bool is_intact(const fs::path& path, const RemoteFile& file) {
  const MappedFile contents(File::open_to_read(path));
  const int64_t size = std::ssize(contents.bytes());
  return size == file.size.value_or(size) && matches_etag(contents.bytes(), file.etag);
}

}  // namespace

HubClient::HubClient(std::string repository)
    : repository_(std::move(repository)),
      endpoint_(trimmed(first_variable({"HF_ENDPOINT"}).value_or("https://huggingface.co"), "/ ")),
      token_(find_token()) {
  if (!endpoint_.starts_with("https://") && !endpoint_.starts_with("http://")) {
    throw InputError("HF_ENDPOINT is \"{}\"; it must start with https:// or http://", endpoint_);
  }
}

std::string HubClient::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository_, url_escape(revision, ""),
                     url_escape(name, "/"));
}

// The result also has the Hub's "x-" headers from the redirects on the way.
HttpResponse HubClient::follow(HttpRequest request) {
  std::map<std::string, std::string> hub_headers;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    request.bearer_token = same_origin(request.url, endpoint_) ? token_ : "";
    HttpResponse response = http_.send(request);
    response.headers.merge(hub_headers);
    if (response.redirect.empty() || (!request.receive && describes_file(response))) {
      return response;
    }
    request.url = response.redirect;
    hub_headers = std::move(response.headers);
    std::erase_if(hub_headers, [](const auto& header) { return !header.first.starts_with("x-"); });
  }
  return {.error = "too many redirects"};
}

RemoteFile HubClient::look_up(const std::string& revision, const std::string& name) {
  const HttpRequest request{.url = url_of(revision, name),
                            .silence_seconds = timeout_seconds("HF_HUB_ETAG_TIMEOUT", 10)};
  HttpResponse response = follow(request);
  // A Hub that has never answered is not asked twice, so that having no network costs no time.
  for (int failures = 0; failures < kLookUpRetries && response.transient(); ++failures) {
    if (response.status == 0 && !has_answered_) break;
    back_off(failures);
    response = follow(request);
  }
  has_answered_ = true;

  RemoteFile file{.name = name, .commit = response.header("x-repo-commit")};
  if (!is_commit_hash(file.commit)) file.commit.clear();
  const std::string code = response.header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) return file;
  if (response.transient() || response.status >= 400) refuse(response, revision);

  const std::string etag = file_header(response, "x-linked-etag", "etag");
  file.exists = true;
  file.etag = trimmed(etag.substr(etag.starts_with("W/") ? 2 : 0), "\"");
  file.size = parse_count(file_header(response, "x-linked-size", "content-length"));
  if (is_commit_hash(revision)) file.commit = revision;
  if (file.commit.empty() || !stays_inside(file.etag) || file.etag.find('/') != std::string::npos) {
    refuse({.error = "its answer has no valid commit and ETag, so it is not a Hub"}, revision);
  }
  return file;
}

void HubClient::download(const RemoteFile& file, const fs::path& destination) {
  const fs::path partial = destination.string() + ".incomplete";
  // The first attempt may build on a damaged part. The second starts from nothing.
  for (int attempt = 0; attempt < 2; ++attempt) {
    download_rest(file, partial);
    if (is_intact(partial, file)) {
      fs::rename(partial, destination);
      return;
    }
    fs::remove(partial);
  }
  throw Failure("{} of {} arrived damaged twice: its size or hash is wrong; check {} and any proxy",
                file.name, repository_, endpoint_);
}

void HubClient::download_rest(const RemoteFile& file, const fs::path& partial) {
  const File output = File::open_to_write(partial);
  const int64_t size = file.size.value_or(0);
  ProgressLine progress;
  HttpRequest request{.url = url_of(file.commit, file.name),
                      .silence_seconds = timeout_seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30)};
  request.receive = [&](int64_t position, std::string_view bytes) {
    output.write_at(position, bytes.data(), std::ssize(bytes));
    if (size < kQuietBytes) return;
    progress.update(fmt::format("downloading {}: {} of {}", file.name,
                                format_bytes(position + std::ssize(bytes)), format_bytes(size)));
  };
  for (int failures = 0; !file.size || output.size() < size; ++failures) {
    request.first_byte = output.size();
    const HttpResponse response = follow(request);
    if (response.succeeded() || response.status == 416) break;  // 416: nothing lies past this part.
    if (output.size() > request.first_byte) failures = 0;
    if (!response.transient() || failures == kDownloadRetries) refuse(response, file.commit);
    log_warning("the download of {} broke off ({}); trying again", file.name, response.reason());
    back_off(failures);
  }
  output.sync();
  if (size >= kQuietBytes) log_info("downloaded {}: {}", file.name, format_bytes(output.size()));
}

void HubClient::refuse_unknown_model() const {
  throw InputError(
      "there is no folder {0} here and no model {0} at {1}; check the spelling of the path or the "
      "id, and for a private model {2}",
      repository_, endpoint_,
      token_.empty() ? "set HF_TOKEN" : "check that your token is valid and has access");
}

void HubClient::refuse(const HttpResponse& response, const std::string& revision) const {
  const std::string code = response.header("x-error-code");
  if (response.transient()) {
    throw Failure("cannot reach {} for {} ({}); check the network, or name a local model folder",
                  endpoint_, repository_, response.reason());
  }
  if (code == "GatedRepo") {
    throw InputError(
        "{0} is gated; accept its terms at {1}/{0}, and set HF_TOKEN to a token of that account",
        repository_, endpoint_);
  }
  if (code == "RevisionNotFound") {
    throw InputError("{} has no revision \"{}\"; after the @, name a branch, a tag or a commit",
                     repository_, revision);
  }
  if (code == "RepoNotFound" || response.status == 401) refuse_unknown_model();
  throw InputError(
      "{} refuses {} ({}); check HF_TOKEN and any proxy, or the spelling if you meant a folder",
      endpoint_, repository_, response.reason());
}

}  // namespace shardwright
