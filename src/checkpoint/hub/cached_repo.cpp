#include "checkpoint/hub/cached_repo.h"

#include <fmt/core.h>

#include <fstream>
#include <random>

#include "checkpoint/hub/cache_file.h"
#include "checkpoint/hub/names.h"

namespace sailfin::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string name) {
  if (!is_dataset_name(name)) name.insert(0, "models/");
  for (std::size_t slash = name.find('/'); slash != std::string::npos; slash = name.find('/')) {
    name.replace(slash, 1, "--");
  }
  return name;
}

/// Where to build what is then renamed into place. Whatever a failure leaves there is removed.
class Scratch {
 public:
  // Not a process id: containers share those.
  explicit Scratch(const fs::path& folder)
      : path_(folder / fmt::format("{:08x}.incomplete", std::random_device()())) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace

CachedRepo::CachedRepo(const fs::path& cache, const std::string& name)
    : folder_(cache / folder_name(name)) {}

fs::path CachedRepo::blob(const std::string& hash) const { return folder_ / "blobs" / hash; }

fs::path CachedRepo::partial_blob(const std::string& hash) const {
  return blob(hash + ".incomplete");
}

fs::path CachedRepo::lock_file(const std::string& hash) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / (hash + ".lock");
}

fs::path CachedRepo::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

std::optional<std::string> CachedRepo::commit_of(const std::string& revision) const {
  if (is_sha1(revision)) return revision;
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> commit;
  if (!is_sha1(commit)) return std::nullopt;
  return commit;
}

void CachedRepo::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const Scratch scratch(folder_ / "blobs");
  CacheFile ref(scratch.path());
  ref.write(0, commit);
  ref.publish_as(folder_ / "refs" / revision);
}

void CachedRepo::link(const std::string& commit, const std::string& file_name,
                      const std::string& hash) const {
  const fs::path link = snapshot(commit) / file_name;
  const Scratch scratch(folder_ / "blobs");
  fs::create_directories(link.parent_path());
  fs::create_symlink(blob(hash).lexically_relative(link.parent_path()), scratch.path());
  fs::rename(scratch.path(), link);
}

}  // namespace sailfin::hub
