#pragma once

#include <string>
#include <string_view>

namespace sailfin {

bool is_data_url(std::string_view url);
/// Its bytes. The media type that it names does not count. Throws Error.
std::string read_data_url(std::string_view url);
std::string make_data_url(std::string_view media_type, std::string_view bytes);

}  // namespace sailfin
