#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "files/json.h"

namespace shardwright {

/// Typed access to a config.json, or to an object inside one. It remembers which fields were asked
/// for, so that the others can be reported. A null field counts as absent, except to `is_null`.
class Config {
 public:
  static Config read(const std::filesystem::path& file);
  /// For text that is built in, and so known to be sound.
  static Config parse(std::string_view text, std::string origin);

  bool has(const std::string& key) const;
  bool is_null(const std::string& key) const;
  /// A whole number above zero.
  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}) const;
  int64_t integer(const std::string& key, std::optional<int64_t> fallback = {}) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<int64_t> integers(const std::string& key) const;
  /// The object under `key`; an empty one if it is absent.
  Config section(const std::string& key) const;

  /// Declares fields that cannot change a result.
  void ignore(std::initializer_list<std::string_view> keys) const;
  /// The fields that hold a value and that nothing has asked for.
  std::vector<std::string> unread() const;

  /// Throws an InputError that names the file, the field and its value.
  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const;
  const std::string& origin() const { return origin_; }

 private:
  Config(std::shared_ptr<const Json> fields, std::string origin)
      : fields_(std::move(fields)), origin_(std::move(origin)) {}

  const Json* find(const std::string& key) const;
  template <typename Value>
  Value get(const std::string& key, std::optional<Value> fallback, std::string_view kind) const;

  std::shared_ptr<const Json> fields_;
  std::string origin_;
  mutable std::set<std::string, std::less<>> asked_;
};

}  // namespace shardwright
