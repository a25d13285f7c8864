#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace sailfin::hub {

/// A file held open for writing. It is created if need be, with its folder, and keeps its content.
/// Throws std::filesystem::filesystem_error.
class CacheFile {
 public:
  explicit CacheFile(std::filesystem::path path);
  CacheFile(const CacheFile&) = delete;
  CacheFile& operator=(const CacheFile&) = delete;
  ~CacheFile();

  const std::filesystem::path& path() const { return path_; }
  std::int64_t size() const;
  void write(std::int64_t offset, std::string_view bytes);
  void clear();

  /// Gives the file its final name once its bytes are on disk, so that no crash can leave a part
  /// of it under that name.
  void publish_as(const std::filesystem::path& target);

  /// Waits for the lock that huggingface_hub also takes, and holds it while this object lives.
  /// `holder` is for the log.
  void lock(std::string_view holder);

 private:
  void open();
  void check(bool succeeded) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace sailfin::hub
