#include "checkpoint/hub/model_folder.h"

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "checkpoint/hub/cached_repo.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/remote_repo.h"
#include "checkpoint/hub/retry.h"
#include "checkpoint/hub/serving_files.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/lora/peft_files.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace hub {
namespace {

namespace fs = std::filesystem;

const char* config_file_of(const ModelLocation& location) {
  return location.is_adapter ? kAdapterConfigFile : kConfigFile;
}

class HubModel {
 public:
  HubModel(const ModelLocation& location, const Settings& settings)
      : location_(location),
        settings_(settings),
        cache_(settings.cache, location.model),
        remote_(settings, location.model) {}

  fs::path folder() {
    const std::optional<fs::path> cached = usable_snapshot();
    if (settings_.offline) {
      if (cached) return *cached;
      fail(
          "'{}' is not a folder here, and {} has no whole copy of its revision '{}'; unset "
          "HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it",
          location_.model, settings_.cache.string(), location_.revision);
    }
    const auto list = [&] { return remote_.list(location_.revision); };
    const auto fall_back = [&](const std::exception& error) {
      log_warning("Using the cached copy of {}, because {}", location_.model, error.what());
      return *cached;
    };
    try {
      // With a copy at hand, a hub that is down is not worth waiting for.
      return update_snapshot(cached ? list() : with_retries(list));
    } catch (const HubError& error) {
      if (!cached) throw;
      return fall_back(error);
    } catch (const fs::filesystem_error& error) {
      if (!cached) throw;
      return fall_back(error);
    }
  }

 private:
  std::optional<fs::path> usable_snapshot() const {
    const std::optional<std::string> commit = cache_.commit_of(location_.revision);
    if (!commit) return std::nullopt;
    fs::path snapshot = cache_.snapshot(*commit);
    if (!fs::exists(snapshot / config_file_of(location_))) return std::nullopt;
    try {
      if (location_.needs_weights && !has_weights(snapshot)) return std::nullopt;
    } catch (const Error& error) {
      // A newer commit may have mended the index.
      log_warning("{}", error.what());
      return std::nullopt;
    }
    return snapshot;
  }

  bool has_weights(const fs::path& snapshot) const {
    return location_.is_adapter ? fs::exists(snapshot / kAdapterWeightsFile)
                                : has_all_weights(snapshot);
  }

  fs::path update_snapshot(const Listing& listing) {
    fs::path snapshot = cache_.snapshot(listing.commit);
    location_.is_adapter ? fetch_adapter(listing) : fetch_model(listing, snapshot);
    // The revision moves last, so an update that is cut short leaves the old snapshot in use.
    try {
      cache_.set_commit(location_.revision, listing.commit);
    } catch (const fs::filesystem_error& error) {
      log_warning("Offline mode will not find {}: {}", snapshot.string(), error.what());
    }
    return snapshot;
  }

  void fetch_adapter(const Listing& listing) {
    const std::set<std::string> files = {kAdapterConfigFile, kAdapterWeightsFile};
    for (const std::string& file : files) {
      if (listing.files.contains(file)) continue;
      fail("{} has no {}; name an adapter in the format of PEFT", location_.model, file);
    }
    fetch(listing, files);
  }

  void fetch_model(const Listing& listing, const fs::path& snapshot) {
    if (!listing.files.contains(kConfigFile)) {
      fail("{} has no {}; name a model in the format of transformers", location_.model,
           kConfigFile);
    }
    std::set<std::string> files = text_files_among(listing.files);
    if (location_.needs_weights) {
      const char* entry = weights_entry(listing);
      if (location_.before_weights && !has_all_weights(snapshot)) {
        fetch(listing, files);
        location_.before_weights(snapshot);
      }
      files.insert(entry);
    }
    fetch(listing, files);
    if (files.contains(kWeightsIndexFile)) {
      fetch(listing, shards_named_by(snapshot / kWeightsIndexFile));
    }
  }

  const char* weights_entry(const Listing& listing) const {
    if (listing.files.contains(kWeightsFile)) return kWeightsFile;
    if (listing.files.contains(kWeightsIndexFile)) return kWeightsIndexFile;
    fail("{} has neither {} nor {}; name a model with safetensors weights", location_.model,
         kWeightsFile, kWeightsIndexFile);
  }

  void fetch(const Listing& listing, const std::set<std::string>& names) {
    const fs::path snapshot = cache_.snapshot(listing.commit);
    std::vector<RemoteFile> files;
    for (const std::string& name : names) {
      if (!listing.files.contains(name)) {
        fail("{} lacks {}, which its {} names", location_.model, name, kWeightsIndexFile);
      }
      if (fs::exists(snapshot / name)) continue;
      files.push_back(with_retries([&] { return remote_.describe(listing.commit, name); }));
    }
    // huggingface_hub takes blobs without a snapshot folder for a corrupt cache.
    fs::create_directories(snapshot);
    download_blobs(settings_, location_.model, cache_, files);
    // The config goes last: a snapshot that has it is taken for whole, but for its weights.
    std::ranges::partition(
        files, [&](const RemoteFile& file) { return file.name != config_file_of(location_); });
    for (const RemoteFile& file : files) cache_.link(file.commit, file.name, file.hash);
  }

  const ModelLocation& location_;
  const Settings& settings_;
  CachedRepo cache_;
  RemoteRepo remote_;
};

fs::path find_on_hub(const ModelLocation& location) {
  if (!is_inner_path(location.revision)) {
    fail("'{}' cannot be a revision; name a branch, a tag or a commit", location.revision);
  }
  try {
    return HubModel(location, read_settings()).folder();
  } catch (const fs::filesystem_error& error) {
    fail(
        "cannot keep {} in the cache, at {}: {}; set HF_HUB_CACHE to a writable folder with "
        "enough room",
        location.model, error.path1().string(), error.code().message());
  }
}

}  // namespace
}  // namespace hub

std::filesystem::path find_model_folder(const ModelLocation& location) {
  std::error_code cause;
  const auto status = std::filesystem::status(location.model, cause);
  if (std::filesystem::is_directory(status)) {
    if (location.revision != ModelLocation{}.revision) {
      log_warning("{} is a folder, so revision '{}' does not apply", location.model,
                  location.revision);
    }
    return location.model;
  }
  if (std::filesystem::exists(status)) {
    fail("{} is a file; name the folder that holds the model's {}", location.model,
         hub::config_file_of(location));
  }
  if (!hub::is_repo_name(location.model)) {
    fail(
        "cannot open the folder '{}': {}; name a model's folder, or a model on the hub as "
        "OWNER/NAME",
        location.model, cause.message());
  }
  return hub::find_on_hub(location);
}

}  // namespace sailfin
