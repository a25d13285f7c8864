#pragma once

#include <utf8proc.h>

namespace sailfin::tokenizing {

/// In the order of utf8proc's list, with both ends.
inline bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return first <= category && category <= last;
}

}  // namespace sailfin::tokenizing
