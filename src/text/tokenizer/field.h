#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "files/json.h"

namespace shardwright::tokenizer {

// The usual remedies, for a damaged file and for an unsupported one.
inline constexpr std::string_view kMendIt = "mend it or download the file again";
inline constexpr std::string_view kUseAnother =
    "use a model with a GPT-2, Llama, Mistral or Qwen tokenizer";

/// A value in a JSON file that knows where it stands, so that every refusal names the file and the
/// field. A missing field reads as null.
class Field {
 public:
  Field() = default;
  Field(std::shared_ptr<const Json> root, const std::filesystem::path& file)
      : value_(std::move(root)), file_(file.string()) {}
  /// Null if there is no such file.
  static Field read_if_present(const std::filesystem::path& file);

  Field operator[](std::string_view key) const;
  /// None, if null.
  std::vector<Field> items() const;
  std::vector<std::pair<std::string, Field>> members() const;

  /// Unlike the conversion to bool, true for a field that is written as null.
  bool is_written() const { return value_ != nullptr; }
  explicit operator bool() const;
  bool is_string() const;
  bool is_object() const;

  std::string string() const;
  std::string string_or(std::string_view fallback) const;
  bool boolean_or(bool fallback) const;
  double number() const;
  /// From 0 to kMaxTokenId.
  int32_t index() const;

  /// Throws InputError: "FILE: FIELD `problem`; `remedy`".
  [[noreturn]] void refuse(std::string_view problem, std::string_view remedy = kMendIt) const;

 private:
  Field child(const Json* value, std::string name) const;
  void expect(bool satisfied, std::string_view kind) const;

  std::shared_ptr<const Json> value_;
  std::string file_;
  std::string name_;
};

}  // namespace shardwright::tokenizer
