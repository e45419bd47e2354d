#include "model/config.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace shardwright {

Config Config::read(const std::filesystem::path& file) {
  return {std::make_shared<const Json>(read_json_object(file)), file.string()};
}

Config Config::parse(std::string_view text, std::string origin) {
  return {std::make_shared<const Json>(Json::parse(text)), std::move(origin)};
}

const Json* Config::find(const std::string& key) const {
  asked_.insert(key);
  const auto field = fields_->find(key);
  return field == fields_->end() || field->is_null() ? nullptr : &*field;
}

template <typename Value>
Value Config::get(const std::string& key, std::optional<Value> fallback,
                  std::string_view kind) const {
  const Json* field = find(key);
  if (field == nullptr) {
    if (!fallback) throw InputError("{} lacks \"{}\"; add it as {}", origin_, key, kind);
    return *std::move(fallback);
  }
  try {
    if (!std::is_same_v<Value, int64_t> || field->is_number_integer()) return field->get<Value>();
  } catch (const Json::type_error&) {  // NOLINT(bugprone-empty-catch): refused below
  }
  refuse(key, fmt::format("it must be {}", kind));
}

bool Config::has(const std::string& key) const { return find(key) != nullptr; }

bool Config::is_null(const std::string& key) const { return !has(key) && fields_->contains(key); }

int64_t Config::size(const std::string& key, std::optional<int64_t> fallback) const {
  const int64_t value = integer(key, fallback);
  if (value <= 0 || value > INT32_MAX) refuse(key, "it must be between 1 and 2147483647");
  return value;
}

int64_t Config::integer(const std::string& key, std::optional<int64_t> fallback) const {
  return get(key, fallback, "a whole number");
}

double Config::number(const std::string& key, std::optional<double> fallback) const {
  return get(key, fallback, "a number");
}

bool Config::flag(const std::string& key, bool fallback) const {
  return get<bool>(key, fallback, "true or false");
}

std::string Config::text(const std::string& key, std::optional<std::string> fallback) const {
  return get(key, std::move(fallback), "a string");
}

std::vector<std::string> Config::texts(const std::string& key) const {
  return get<std::vector<std::string>>(key, std::vector<std::string>{}, "a list of strings");
}

std::vector<int64_t> Config::integers(const std::string& key) const {
  return get<std::vector<int64_t>>(key, std::vector<int64_t>{}, "a list of whole numbers");
}

Config Config::section(const std::string& key) const {
  const Json* field = find(key);
  if (field != nullptr && !field->is_object()) refuse(key, "it must be an object");
  return {std::make_shared<const Json>(field != nullptr ? *field : Json::object()),
          fmt::format("{}, under \"{}\"", origin_, key)};
}

void Config::ignore(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) asked_.emplace(key);
}

std::vector<std::string> Config::unread() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : fields_->items()) {
    if (!value.is_null() && !asked_.contains(key)) keys.push_back(key);
  }
  return keys;
}

void Config::refuse(const std::string& key, std::string_view reason) const {
  const Json* field = find(key);
  const std::string value = field != nullptr ? field->dump() : "absent";
  throw InputError("{}: \"{}\" is {:.80}, but {}", origin_, key, value, reason);
}

}  // namespace shardwright
