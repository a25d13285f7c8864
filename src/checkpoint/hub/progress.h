#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "core/progress_bar.h"

namespace sailfin::hub {

/// Shows a download on standard error, as a bar or as a line now and then. Thread-safe.
class Progress {
 public:
  Progress(std::int64_t total_bytes, bool draws_bar);

  /// Bytes that came over the network.
  void receive(std::int64_t bytes);
  /// Bytes that were on disk already; negative for bytes thrown away.
  void adjust(std::int64_t bytes);

 private:
  const std::int64_t total_;
  std::mutex mutex_;
  std::int64_t done_ = 0;
  std::int64_t received_ = 0;
  ProgressBar bar_;
};

/// For example "269.1 MB".
std::string format_bytes(double bytes);

}  // namespace sailfin::hub
