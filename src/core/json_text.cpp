#include "core/json_text.h"

#include <nlohmann/json.hpp>

namespace sailfin {

std::string to_text(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace sailfin
