#pragma once

#include <curl/curl.h>

namespace sailfin::hub {

/// A wheel's libcurl knows only where the distribution that built it keeps its certificates.
void trust_this_distribution(CURL* curl);

}  // namespace sailfin::hub
