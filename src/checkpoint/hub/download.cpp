#include "checkpoint/hub/download.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "checkpoint/hub/cache_file.h"
#include "checkpoint/hub/file_hash.h"
#include "checkpoint/hub/progress.h"
#include "checkpoint/hub/retry.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kConnections = 4;

bool has_blob(const CachedRepo& cache, const RemoteFile& file) {
  std::error_code absent;
  return std::cmp_equal(fs::file_size(cache.blob(file.hash), absent), file.size);
}

/// One file on its way into the cache. Its lock must be held.
class BlobDownload {
 public:
  BlobDownload(const RemoteFile& file, const CachedRepo& cache, Progress& progress)
      : file_(file), cache_(cache), progress_(progress), partial_(cache.partial_blob(file.hash)) {}

  void run(RemoteRepo& remote) {
    const std::int64_t left_over = partial_.size();
    progress_.adjust(left_over);
    // What an earlier run left may be damaged, so a mismatch then earns a fresh start.
    const bool is_sound = fetch_rest(remote) || (left_over > 0 && fetch_rest(remote));
    if (!is_sound) {
      fs::remove(partial_.path());
      throw HubError(fmt::format(
          "{} does not match its hash {}, so it was discarded; try again, and check HF_ENDPOINT "
          "and any proxy",
          file_.name, file_.hash));
    }
    partial_.publish_as(cache_.blob(file_.hash));
  }

 private:
  /// Returns whether the whole file has the right hash, and empties it if not.
  bool fetch_rest(RemoteRepo& remote) {
    with_retries([&] { resume(remote); }, [&] { return partial_.size(); });
    if (file_has_hash(partial_.path(), file_.hash)) return true;
    discard();
    return false;
  }

  void resume(RemoteRepo& remote) {
    if (partial_.size() >= file_.size) return;
    remote.read(file_, partial_.size(), [&](std::int64_t offset, std::string_view bytes) {
      if (offset == 0) discard();
      partial_.write(offset, bytes);
      progress_.receive(std::ssize(bytes));
    });
  }

  void discard() {
    progress_.adjust(-partial_.size());
    partial_.clear();
  }

  const RemoteFile& file_;
  const CachedRepo& cache_;
  Progress& progress_;
  CacheFile partial_;
};

void download_blob(RemoteRepo& remote, const RemoteFile& file, const CachedRepo& cache,
                   Progress& progress) {
  CacheFile lock_file(cache.lock_file(file.hash));
  lock_file.lock("another download of the same file");
  if (has_blob(cache, file)) {
    progress.adjust(file.size);
  } else {
    BlobDownload(file, cache, progress).run(remote);
  }
}

}  // namespace

void download_blobs(const Settings& settings, const std::string& repo_name, const CachedRepo& cache,
                    const std::vector<RemoteFile>& files) {
  std::vector<RemoteFile> missing;
  std::int64_t total_bytes = 0;
  for (const RemoteFile& file : files) {
    if (has_blob(cache, file)) continue;
    missing.push_back(file);
    if (__builtin_add_overflow(total_bytes, file.size, &total_bytes)) {
      fail("the hub gives an impossible size for {}", file.name);
    }
  }
  if (missing.empty()) return;
  log_info("Downloading {} of {} ({}) to {}",
           missing.size() == 1 ? missing.front().name : fmt::format("{} files", missing.size()),
           repo_name, format_bytes(total_bytes), settings.cache.string());

  Progress progress(total_bytes, settings.draws_bar);
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    RemoteRepo remote(settings, repo_name);
    try {
      for (std::size_t i = next++; i < missing.size(); i = next++) {
        download_blob(remote, missing[i], cache, progress);
      }
    } catch (...) {
      // Files under way are finished, since the next run can use them; no other is begun.
      next = missing.size();
      throw;
    }
  };
  std::vector<std::future<void>> workers(std::min(kConnections, missing.size()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();
}

}  // namespace sailfin::hub
