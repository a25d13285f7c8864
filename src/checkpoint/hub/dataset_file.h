#pragma once

#include <filesystem>
#include <string>

namespace sailfin {

/// A file of the data set OWNER/NAME in huggingface_hub's cache. It is downloaded only if the cache
/// has no copy. Throws Error.
std::filesystem::path find_dataset_file(const std::string& dataset, const std::string& file_name);

}  // namespace sailfin
