#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace sailfin {

/// A whole file, mapped read-only. Moving it keeps the bytes where they are.
///
/// If the file shrinks or its disk fails, its bytes turn to zeros under the readers, on any thread.
/// So what was read counts only once check_unchanged() has passed.
class MappedFile {
 public:
  /// Throws Error, naming the file.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(MappedFile&& other) noexcept;
  ~MappedFile();

  std::span<const std::byte> bytes() const;

  /// Whether a read has met lost bytes. It costs no system call.
  bool has_lost_bytes() const;
  /// Throws Error, naming the file, if so, or if the file has been written to since it was mapped.
  void check_unchanged() const;

 private:
  struct Mapping;
  std::unique_ptr<Mapping> mapping_;
};

/// Asks the system to start reading part of a mapped file from the disk.
void prefetch(std::span<const std::byte> bytes);

}  // namespace sailfin
