#include "server/http/file_limit.h"

#include <sys/resource.h>

#include <limits>
#include <utility>

#include "core/log.h"

namespace sailfin {

std::size_t raise_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return std::numeric_limits<std::size_t>::max();
  const rlim_t current = std::exchange(limit.rlim_cur, limit.rlim_max);
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) {
    log_warning("Cannot raise the limit of {} open files, which also limits connections", current);
    return current;
  }
  return limit.rlim_cur;
}

}  // namespace sailfin
