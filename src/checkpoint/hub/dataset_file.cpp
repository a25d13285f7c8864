#include "checkpoint/hub/dataset_file.h"

#include "checkpoint/hub/cached_repo.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/remote_repo.h"
#include "checkpoint/hub/retry.h"
#include "checkpoint/hub/settings.h"
#include "core/error.h"

namespace sailfin {

std::filesystem::path find_dataset_file(const std::string& dataset,
                                        const std::string& file_name) try {
  const std::string revision = "main";
  const std::string name = std::string(hub::kDatasetPrefix) + dataset;
  const hub::Settings settings = hub::read_settings();
  const hub::CachedRepo cache(settings.cache, name);
  if (const auto commit = cache.commit_of(revision)) {
    if (auto path = cache.snapshot(*commit) / file_name; exists(path)) return path;
  }
  if (settings.offline) fail("offline mode is on, and {} has no copy", settings.cache.string());

  hub::RemoteRepo remote(settings, name);
  const std::string commit = hub::with_retries([&] { return remote.list(revision); }).commit;
  const hub::RemoteFile file =
      hub::with_retries([&] { return remote.describe(commit, file_name); });
  create_directories(cache.snapshot(commit));
  hub::download_blobs(settings, name, cache, {file});
  cache.link(commit, file_name, file.hash);
  cache.set_commit(revision, commit);
  return cache.snapshot(commit) / file_name;
} catch (const std::filesystem::filesystem_error& error) {
  fail("cannot write {}: {}; set HF_HUB_CACHE to a writable folder with enough room",
       error.path1().string(), error.code().message());
}

}  // namespace sailfin
