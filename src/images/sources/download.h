#pragma once

#include <string>

#include "images/sources/media_access.h"

namespace sailfin {

/// MediaAccess::read() for HTTP and HTTPS.
std::string download(const MediaAccess& access, std::string url, MediaAccess::Deadline deadline);

}  // namespace sailfin
