#pragma once

namespace sailfin {

/// Opens /dev/null in place of each standard descriptor that is closed. Otherwise the next file or
/// socket would get its number, and with it the log.
void reserve_standard_descriptors();

/// Whether that has happened to the standard output.
bool is_standard_output_lost();

}  // namespace sailfin
