#include "checkpoint/tensors/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <system_error>

#include "checkpoint/tensors/mapping_guard.h"
#include "core/error.h"

namespace sailfin {

struct MappedFile::Mapping {
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    guard.reset();
    if (!bytes.empty()) munmap(bytes.data(), bytes.size());
  }

  std::filesystem::path path;
  /// From when it was mapped.
  struct stat status = {};
  std::span<std::byte> bytes;
  std::optional<MappingGuard> guard;
};

MappedFile::MappedFile(const std::filesystem::path& path) : mapping_(std::make_unique<Mapping>()) {
  std::error_code error;
  const std::size_t size = file_size(path, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
  if (size == 0) return;

  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  void* const data = fstat(file, &mapping_->status) == 0
                         ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0)
                         : MAP_FAILED;
  const int reason = errno;
  close(file);
  if (data == MAP_FAILED) {
    fail("cannot map {}: {}", path.string(), std::generic_category().message(reason));
  }
  mapping_->bytes = {static_cast<std::byte*>(data), size};
  mapping_->path = path;
  mapping_->guard.emplace(mapping_->bytes);
}

MappedFile::MappedFile(MappedFile&& other) noexcept = default;

MappedFile::~MappedFile() = default;

std::span<const std::byte> MappedFile::bytes() const { return mapping_->bytes; }

bool MappedFile::has_lost_bytes() const {
  return mapping_->guard && mapping_->guard->has_lost_bytes();
}

void MappedFile::check_unchanged() const {
  const std::string& path = mapping_->path.native();
  const struct stat& before = mapping_->status;
  struct stat now = {};
  // A file that was deleted, or that another has taken the name of, is still whole.
  const bool is_same_file =
      stat(path.c_str(), &now) == 0 && now.st_dev == before.st_dev && now.st_ino == before.st_ino;
  if (is_same_file && now.st_size < std::ssize(bytes())) {
    fail("{} was truncated while it was loading, from {} bytes to {}; start again once it is whole",
         path, bytes().size(), now.st_size);
  }
  if (is_same_file && (now.st_mtim.tv_sec != before.st_mtim.tv_sec ||
                       now.st_mtim.tv_nsec != before.st_mtim.tv_nsec)) {
    fail("{} was written to while it was loading; start again once it is whole", path);
  }
  if (has_lost_bytes()) {
    fail("part of {} could not be read while it was loading; check the file and its disk", path);
  }
}

void prefetch(std::span<const std::byte> bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::uintptr_t offset = start % sysconf(_SC_PAGESIZE);
  madvise(reinterpret_cast<void*>(start - offset), offset + bytes.size(), MADV_WILLNEED);
}

}  // namespace sailfin
