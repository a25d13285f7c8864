#include "checkpoint/hub/cache_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/log.h"

namespace sailfin::hub {
namespace {

namespace fs = std::filesystem;

// The umask decides, so that a group can share a cache.
constexpr mode_t kFileMode = 0666;

bool is_unlinked(int descriptor) {
  struct stat status = {};
  return fstat(descriptor, &status) == 0 && status.st_nlink == 0;
}

}  // namespace

CacheFile::CacheFile(fs::path path) : path_(std::move(path)) { open(); }

CacheFile::~CacheFile() { close(descriptor_); }

std::int64_t CacheFile::size() const {
  const off_t end = lseek(descriptor_, 0, SEEK_END);
  check(end >= 0);
  return end;
}

void CacheFile::write(std::int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    check(written >= 0);
    bytes.remove_prefix(written);
    offset += written;
  }
}

void CacheFile::clear() { check(ftruncate(descriptor_, 0) == 0); }

void CacheFile::publish_as(const fs::path& target) {
  check(fsync(descriptor_) == 0);
  fs::create_directories(target.parent_path());
  fs::rename(path_, target);
}

void CacheFile::lock(std::string_view holder) {
  // Any other failure means a file system without locks, where hashes still guard the cache.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    log_info("Waiting for {}, which holds {}", holder, path_.string());
    while (flock(descriptor_, LOCK_EX) != 0) check(errno == EINTR);
  }
  // A holder may delete the file as it leaves, and a lock on a deleted file excludes nobody.
  if (is_unlinked(descriptor_)) {
    close(std::exchange(descriptor_, -1));
    open();
    lock(holder);
  }
}

void CacheFile::open() {
  fs::create_directories(path_.parent_path());
  descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kFileMode);
  check(descriptor_ >= 0);
}

void CacheFile::check(bool succeeded) const {
  if (succeeded) return;
  const std::error_code cause(errno, std::generic_category());
  throw fs::filesystem_error("cannot write", path_, cause);
}

}  // namespace sailfin::hub
