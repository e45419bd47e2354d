#include "text/tokenizer/field.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/tokenizer/vocabulary.h"

namespace shardwright::tokenizer {

Field Field::read_if_present(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) return {nullptr, file};
  return {std::make_shared<const Json>(read_json_object(file)), file};
}

Field Field::child(const Json* value, std::string name) const {
  Field field;
  field.value_ = {value_, value};  // Shares the ownership of the whole file.
  field.file_ = file_;
  field.name_ = std::move(name);
  return field;
}

Field Field::operator[](std::string_view key) const {
  expect(!*this || is_object(), "an object");
  return child(*this && value_->contains(key) ? &value_->at(key) : nullptr,
               fmt::format("{}{}{}", name_, name_.empty() ? "" : ".", key));
}

std::vector<Field> Field::items() const {
  std::vector<Field> fields;
  if (!*this) return fields;
  expect(value_->is_array(), "a list");
  for (const Json& item : *value_) {
    fields.push_back(child(&item, fmt::format("{}[{}]", name_, fields.size())));
  }
  return fields;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  std::vector<std::pair<std::string, Field>> fields;
  if (!*this) return fields;
  expect(is_object(), "an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    fields.emplace_back(key, child(&value, name_.empty() ? key : name_ + "." + key));
  }
  return fields;
}

Field::operator bool() const { return value_ && !value_->is_null(); }
bool Field::is_string() const { return value_ && value_->is_string(); }
bool Field::is_object() const { return value_ && value_->is_object(); }

std::string Field::string() const {
  expect(is_string(), "a string");
  return value_->get<std::string>();
}

std::string Field::string_or(std::string_view fallback) const {
  return *this ? string() : std::string(fallback);
}

bool Field::boolean_or(bool fallback) const {
  if (!*this) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double Field::number() const {
  expect(value_ && value_->is_number(), "a number");
  return value_->get<double>();
}

int32_t Field::index() const {
  expect(value_ && value_->is_number_unsigned() && value_->get<uint64_t>() <= kMaxTokenId,
         fmt::format("an integer from 0 to {}", kMaxTokenId));
  return value_->get<int32_t>();
}

void Field::expect(bool satisfied, std::string_view kind) const {
  if (satisfied) return;
  std::string actual = "missing";
  if (value_)
    actual = value_->is_structured() ? fmt::format("an {}", value_->type_name()) : value_->dump();
  refuse(fmt::format("must be {}, but is {:.40}", kind, actual));
}

void Field::refuse(std::string_view problem, std::string_view remedy) const {
  throw InputError("{}: {} {}; {}", file_, name_, problem, remedy);
}

}  // namespace shardwright::tokenizer
