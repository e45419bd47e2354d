#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/error.h"
#include "files/json.h"

namespace shardwright {

/// A refusal, with the parts of OpenAI's error object.
struct ApiError : std::runtime_error {
  ApiError(int http_status, const std::string& message, std::string parameter = "",
           std::string error_code = "")
      : std::runtime_error(message),
        status(http_status),
        param(std::move(parameter)),
        code(std::move(error_code)) {}

  int status;
  std::string param;
  std::string code;
};

/// Throws ApiError unless `body` is one JSON object of a size that is cheap to handle.
Json parse_object(std::string_view body, const std::string& name);

/// The fields of a request. Whatever is not asked for is refused, so none is ever ignored. Null
/// counts as absent. Every call throws ApiError, naming the field.
class RequestFields {
 public:
  explicit RequestFields(const Json& object, std::string prefix = "");

  /// Null if it is absent.
  const Json& take(const std::string& name);
  std::optional<double> number(const std::string& name, double least, double most);
  std::optional<int64_t> integer(const std::string& name, int64_t least, int64_t most);
  std::optional<bool> flag(const std::string& name);
  std::optional<std::string> text(const std::string& name);
  /// For a feature that we lack: allows only the value that turns it off.
  void allow_only(const std::string& name, const Json& value);
  void refuse_others() const;

  [[noreturn]] void refuse(const std::string& name, std::string_view reason) const;

 private:
  const Json& object_;
  std::string prefix_;
  std::set<std::string> taken_;
};

}  // namespace shardwright
