#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "files/file.h"

namespace shardwright {

/// A new folder that is removed with the object.
class TestFolder {
 public:
  TestFolder() {
    std::string name = std::filesystem::temp_directory_path() / "shardwright-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw Failure("mkdtemp: {}", system_error_text());
    path_ = name;
  }
  TestFolder(const TestFolder&) = delete;
  TestFolder& operator=(const TestFolder&) = delete;
  ~TestFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path write(const std::string& name, std::string_view contents) const {
    write_file_atomically(path_ / name, contents);
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

/// The folder of real public files. Tests that need it skip where it is absent.
inline std::optional<std::filesystem::path> test_data() {
  const char* folder = std::getenv("SHARDWRIGHT_TEST_DATA");
  if (folder == nullptr) return std::nullopt;
  return folder;
}

/// Matches a callable that throws an InputError whose message holds every one of `parts`.
template <typename... Parts>
auto refused_with(const Parts&... parts) {
  return testing::ThrowsMessage<InputError>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace shardwright
