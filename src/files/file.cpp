#include "files/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/error.h"

namespace shardwright {

namespace fs = std::filesystem;

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

File File::open_to_read(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer instead of being refused below.
  Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (descriptor.get() < 0 || fstat(descriptor.get(), &status) != 0) {
    throw InputError("cannot read {}: {}; check the path", path.string(), system_error_text());
  }
  if (!S_ISREG(status.st_mode)) {
    throw InputError("cannot read {}: it is {}; name a regular file", path.string(),
                     S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  }
  return {std::move(descriptor), path};
}

File File::open_to_write(const fs::path& path) {
  Descriptor descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (descriptor.get() < 0) {
    throw InputError("cannot write {}: {}", path.string(), system_error_text());
  }
  return {std::move(descriptor), path};
}

File File::open_to_replace(const fs::path& path, std::string_view signature) {
  File file = open_to_write(path);
  if (!fs::is_regular_file(path)) {
    throw InputError("cannot write {}: it is a pipe or a device; name a regular file",
                     path.string());
  }
  if (!file.starts_like(signature)) {
    throw InputError("{} exists and holds something else; remove it, or name another file",
                     path.string());
  }
  file.resize(0);
  return file;
}

bool File::starts_like(std::string_view signature) const {
  std::string start(std::min(size(), std::ssize(signature)), '\0');
  read_at(0, start.data(), std::ssize(start));
  return signature.starts_with(start);
}

File File::scratch() {
  std::string name = fs::temp_directory_path() / "shardwright-XXXXXX";
  Descriptor descriptor(mkostemp(name.data(), O_CLOEXEC));
  if (descriptor.get() < 0) {
    throw Failure("cannot create {}: {}; set TMPDIR to a writable folder", name,
                  system_error_text());
  }
  unlink(name.c_str());
  return {std::move(descriptor), name};
}

int64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor(), &status) != 0) {
    throw Failure("cannot measure {}: {}", path_.string(), system_error_text());
  }
  return status.st_size;
}

void File::read_at(int64_t offset, void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor(), static_cast<char*>(data) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Failure("cannot read {}: {}", path_.string(), system_error_text());
    if (count == 0) {
      throw InputError("{} is truncated: it ends before byte {}; copy or download it again",
                       path_.string(), offset + bytes);
    }
    done += count;
  }
}

void File::write_at(int64_t offset, const void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pwrite(descriptor(), static_cast<const char*>(data) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Failure("cannot write {}: {}", path_.string(), system_error_text());
    done += count;
  }
}

void File::resize(int64_t bytes) const {
  if (ftruncate(descriptor(), bytes) != 0) {
    throw Failure("cannot resize {}: {}", path_.string(), system_error_text());
  }
}

void File::sync() const {
  if (fsync(descriptor()) != 0) {
    throw Failure("cannot write {}: {}", path_.string(), system_error_text());
  }
}

MappedFile::MappedFile(const File& file) {
  const int64_t size = file.size();
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) {
    throw Failure("cannot map {}: {}", file.path().string(), system_error_text());
  }
  bytes_ = {static_cast<const char*>(address), static_cast<size_t>(size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(&bytes_.front()), bytes_.size());
}

std::string read_file(const fs::path& path) {
  const File file = File::open_to_read(path);
  std::string contents(file.size(), '\0');
  file.read_at(0, contents.data(), std::ssize(contents));
  return contents;
}

// Some file systems cannot, and have nothing to do.
void sync_folder(const fs::path& path) {
  const Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (fsync(folder.get()) != 0 && errno != EINVAL) {
    throw Failure("cannot write {}: {}", path.string(), system_error_text());
  }
}

void write_file_atomically(const fs::path& path, std::string_view contents) {
  const fs::path partial = fmt::format("{}.{}.partial", path.string(), getpid());
  try {
    const File file = File::open_to_write(partial);
    file.resize(0);
    file.write_at(0, contents.data(), std::ssize(contents));
    file.sync();
    fs::rename(partial, path);
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace shardwright
