#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace shardwright {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_ = -1;
};

/// An open file whose errors name it. Reads and writes are whole, or throw.
class File {
 public:
  /// Throws InputError if the file is missing, unreadable or a folder.
  static File open_to_read(const std::filesystem::path& path);
  /// Creates the file if it is missing, and keeps what it holds.
  static File open_to_write(const std::filesystem::path& path);
  /// Empties the file. Throws InputError, and leaves it alone, unless it `starts_like(signature)`.
  static File open_to_replace(const std::filesystem::path& path, std::string_view signature);
  /// A file in the temporary folder that has no name, and so cannot outlive the process.
  static File scratch();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_.get(); }
  int64_t size() const;
  /// Whether it agrees with `signature` as far as both go.
  bool starts_like(std::string_view signature) const;

  void read_at(int64_t offset, void* data, int64_t bytes) const;
  void write_at(int64_t offset, const void* data, int64_t bytes) const;
  void resize(int64_t bytes) const;
  /// Returns once the contents are on the disk.
  void sync() const;

 private:
  File(Descriptor descriptor, std::filesystem::path path)
      : descriptor_(std::move(descriptor)), path_(std::move(path)) {}

  Descriptor descriptor_;
  std::filesystem::path path_;
};

/// A whole file, mapped read-only. It stays valid after the File is closed, and across fork.
class MappedFile {
 public:
  MappedFile() = default;
  explicit MappedFile(const File& file);
  MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MappedFile& operator=(MappedFile&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

std::string read_file(const std::filesystem::path& path);

/// Returns once the folder's list of names is on the disk.
void sync_folder(const std::filesystem::path& path);

/// Readers see the old contents or the new, never a part.
void write_file_atomically(const std::filesystem::path& path, std::string_view contents);

}  // namespace shardwright
