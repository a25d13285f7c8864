#pragma once

#include "server/http/http.h"

namespace sailfin {

/// The chat and the charts, as one document. It holds nothing of this server's, so it needs no key.
const ResponsePart& browser_page();

}  // namespace sailfin
