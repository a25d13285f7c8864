#pragma once

#include <string_view>

// Names from the user and from the hub become parts of paths, so each is checked first.
namespace sailfin::hub {

/// NAME or OWNER/NAME, by the hub's rules.
bool is_repo_name(std::string_view text);

/// Begins the name of a data set's repo, as in the hub's URLs: datasets/OWNER/NAME.
inline constexpr std::string_view kDatasetPrefix = "datasets/";

bool is_dataset_name(std::string_view text);

/// A relative path that stays inside whichever folder it is joined to.
bool is_inner_path(std::string_view text);

bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

}  // namespace sailfin::hub
