#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "engine/pooling/job_queue.h"
#include "engine/pooling/pooling_source.h"

namespace sailfin {

/// One replica of the model. Two steps may be in flight, so that a GPU never waits for the host.
class PoolingRunner {
 public:
  static constexpr std::size_t kMostSteps = 2;

  /// Loads the model. One thread, which is attached to the device, makes all calls. Throws Error.
  PoolingRunner(Device& device, const PoolingSource& source, const ModelOptions& options);

  void launch(std::span<const JobPart> parts);
  /// Waits for the oldest step in flight, which had these parts, and writes their jobs' values.
  void collect(std::span<const JobPart> parts);

 private:
  /// A step's pinned memory.
  struct Mailbox {
    Buffer inputs;
    Buffer outputs;
    std::unique_ptr<Event> done;
  };

  std::size_t hidden_;
  std::unique_ptr<Stream> stream_;
  PoolingModel model_;
  Buffer inputs_;
  std::array<Mailbox, kMostSteps> mailboxes_;
  std::size_t launched_ = 0;
  std::size_t collected_ = 0;
};

}  // namespace sailfin
