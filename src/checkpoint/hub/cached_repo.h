#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace sailfin::hub {

/// One repo's part of huggingface_hub's cache. A data set's begins with `datasets` instead.
///
///   models--OWNER--NAME/blobs/HASH              a file's content
///                       blobs/HASH.incomplete   its start, while it downloads
///                       snapshots/COMMIT/FILE   a relative link to the blob
///                       refs/REVISION           the commit of a branch or tag
///   .locks/models--OWNER--NAME/HASH.lock
///
/// Throws std::filesystem::filesystem_error.
class CachedRepo {
 public:
  CachedRepo(const std::filesystem::path& cache, const std::string& name);

  std::filesystem::path blob(const std::string& hash) const;
  std::filesystem::path partial_blob(const std::string& hash) const;
  std::filesystem::path lock_file(const std::string& hash) const;
  std::filesystem::path snapshot(const std::string& commit) const;

  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;
  void link(const std::string& commit, const std::string& file_name, const std::string& hash) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace sailfin::hub
