#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "files/http.h"

namespace shardwright {

/// What the Hub says of a file. The names are checked, and safe to use in paths.
struct RemoteFile {
  std::string name;
  bool exists = false;
  std::string commit;  ///< May be empty if the file does not exist.
  std::string etag;    ///< The SHA-256 of a large file, or Git's hash of a small one.
  std::optional<int64_t> size;
};

/// Speaks to the Hub about one model. Throws Failure ("cannot reach ...") if the Hub does not
/// answer, and InputError if it refuses.
class HubClient {
 public:
  explicit HubClient(std::string repository);

  RemoteFile look_up(const std::string& revision, const std::string& name);

  /// Writes `destination` only once the file is whole and matches its hash. Until then it is
  /// DESTINATION.incomplete, from which a later call resumes.
  void download(const RemoteFile& file, const std::filesystem::path& destination);

  [[noreturn]] void refuse_unknown_model() const;

 private:
  std::string url_of(const std::string& revision, const std::string& name) const;
  HttpResponse follow(HttpRequest request);
  void download_rest(const RemoteFile& file, const std::filesystem::path& partial);
  [[noreturn]] void refuse(const HttpResponse& response, const std::string& revision) const;

  std::string repository_;
  std::string endpoint_;
  std::string token_;
  HttpClient http_;
  bool has_answered_ = false;
};

}  // namespace shardwright
