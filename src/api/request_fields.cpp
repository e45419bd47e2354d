#include "api/request_fields.h"

#include <nlohmann/json.hpp>

#include <vector>

#include "api/json_scan.h"

namespace shardwright {
namespace {

// Copying a value recurses, and finding a key takes linear time.
constexpr size_t kDeepest = 64;
constexpr int kMostKeys = 2048;

bool is_tame(std::string_view text) {
  std::vector<int> keys = {0};  // For each open object or array.
  return !find_outside_strings(text, [&](char byte) {
    if (byte == '{' || byte == '[') keys.push_back(0);
    if ((byte == '}' || byte == ']') && keys.size() > 1) keys.pop_back();
    return keys.size() > kDeepest || (byte == ':' && ++keys.back() > kMostKeys);
  });
}

}  // namespace

Json parse_object(std::string_view body, const std::string& name) {
  if (!is_tame(body)) {
    throw ApiError(400, fmt::format("{} nests more than {} deep, or has an object of over {} keys",
                                    name, kDeepest, kMostKeys));
  }
  Json value;
  try {
    value = Json::parse(body);
  } catch (const Json::exception& error) {
    throw ApiError(400, fmt::format("{} is not JSON: {:.300}", name, error.what()));
  }
  if (!value.is_object()) throw ApiError(400, name + " must be a JSON object");
  return value;
}

RequestFields::RequestFields(const Json& object, std::string prefix)
    : object_(object), prefix_(std::move(prefix)) {}

void RequestFields::refuse(const std::string& name, std::string_view reason) const {
  throw ApiError(400, fmt::format("{}{} {}", prefix_, name, reason), prefix_ + name);
}

const Json& RequestFields::take(const std::string& name) {
  static const Json kAbsent;
  taken_.insert(name);
  const auto found = object_.find(name);
  return found == object_.end() ? kAbsent : *found;
}

std::optional<double> RequestFields::number(const std::string& name, double least, double most) {
  const Json& value = take(name);
  if (value.is_null()) return std::nullopt;
  if (value.is_number() && value >= least && value <= most) return value.get<double>();
  refuse(name, fmt::format("must be a number from {} to {}", least, most));
}

std::optional<int64_t> RequestFields::integer(const std::string& name, int64_t least,
                                              int64_t most) {
  const Json& value = take(name);
  if (value.is_null()) return std::nullopt;
  const bool fits = value.is_number_unsigned() ? std::in_range<int64_t>(value.get<uint64_t>())
                                               : value.is_number_integer();
  if (fits && value.get<int64_t>() >= least && value.get<int64_t>() <= most) {
    return value.get<int64_t>();
  }
  refuse(name, fmt::format("must be a whole number from {} to {}", least, most));
}

std::optional<bool> RequestFields::flag(const std::string& name) {
  const Json& value = take(name);
  if (value.is_null()) return std::nullopt;
  if (!value.is_boolean()) refuse(name, "must be true or false");
  return value.get<bool>();
}

std::optional<std::string> RequestFields::text(const std::string& name) {
  const Json& value = take(name);
  if (value.is_null()) return std::nullopt;
  if (!value.is_string()) refuse(name, "must be a string");
  return value.get<std::string>();
}

void RequestFields::allow_only(const std::string& name, const Json& value) {
  const Json& given = take(name);
  if (!given.is_null() && given != value) refuse(name, "is supported only as " + value.dump());
}

void RequestFields::refuse_others() const {
  for (const auto& [name, value] : object_.items()) {
    if (!value.is_null() && !taken_.contains(name)) refuse(name, "is not supported; leave it out");
  }
}

}  // namespace shardwright
