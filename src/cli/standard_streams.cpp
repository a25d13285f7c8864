#include "cli/standard_streams.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>

namespace sailfin {
namespace {

std::atomic<bool> has_lost_output = false;

}  // namespace

void reserve_standard_descriptors() {
  // A new descriptor is the lowest that is free.
  int descriptor = open("/dev/null", O_RDWR);
  for (; descriptor >= 0 && descriptor <= STDERR_FILENO; descriptor = open("/dev/null", O_RDWR)) {
    if (descriptor == STDOUT_FILENO) has_lost_output = true;
  }
  if (descriptor >= 0) close(descriptor);
}

bool is_standard_output_lost() { return has_lost_output; }

}  // namespace sailfin
