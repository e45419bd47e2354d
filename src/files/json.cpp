#include "files/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "files/file.h"

namespace shardwright {

Json read_json_object(const std::filesystem::path& path) {
  Json value;
  try {
    value = Json::parse(read_file(path));
  } catch (const Json::exception& error) {
    // What follows the library's "[json.exception...] " tag gives the line and column.
    const std::string_view reason = error.what();
    throw InputError("{} is not valid JSON: {}; mend it or download it again", path.string(),
                     reason.substr(reason.find("] ") + 2));
  }
  if (!value.is_object()) {
    throw InputError("{} must hold a JSON object, but holds {}", path.string(), value.type_name());
  }
  return value;
}

}  // namespace shardwright
