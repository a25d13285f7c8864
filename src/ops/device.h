#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace sailfin {

class HostLink;
class Mesh;
class Ops;
class Planner;
struct MeshOptions;

/// Memory from a Device, aligned to 256 bytes. It must not outlive the device.
using Buffer = std::shared_ptr<std::byte>;

/// A point in a stream that the host can wait for.
class Event {
 public:
  virtual ~Event() = default;
  /// Blocks until the work queued before the latest Stream::record has finished.
  virtual void wait() = 0;
  /// Whether wait() would return at once, as it does after a synchronous stream.
  virtual bool is_done() const { return true; }
};

/// Recorded work that Stream::replay queues again with one call.
class Graph {
 public:
  virtual ~Graph() = default;
};

/// A queue of work that runs in order. A synchronous device runs each call at once.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Copies between any two kinds of memory. A source from Device::allocate_host must stay as it
  /// is until the copy has run; any other host source may be reused as soon as the call returns.
  virtual void copy(void* target, const void* source, std::size_t bytes) = 0;
  virtual void zero(void* target, std::size_t bytes) = 0;
  virtual void record(Event& event) = 0;
  /// Later work waits for what the event was last recorded after, on another stream. In a capture
  /// that draws the other stream in, and it must be waited for before the capture ends.
  virtual void wait(Event& event) = 0;
  virtual void synchronize() = 0;

  /// Records what `work` queues, without running it. Only asynchronous devices have graphs.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) = 0;
  virtual void replay(Graph& graph) = 0;
};

enum class DeviceKind { kCpu, kCuda };

struct MemoryStatus {
  std::size_t total = 0;
  std::size_t available = 0;
};

/// Where one rank runs.
struct DevicePlace {
  /// Among the visible GPUs.
  int index = 0;
  /// The ranks of this process on the same processor, this one included. They divide its cores or
  /// multiprocessors.
  int sharers = 1;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual const Planner& planner() const = 0;
  /// For the log: "NVIDIA H200", or "CPU (AVX2, 8 threads)".
  virtual std::string description() const = 0;
  virtual MemoryStatus memory() const = 0;

  /// Must be called by each thread before it uses the device.
  virtual void attach_thread() = 0;

  // Both throw Error when memory runs out, and leave the content undefined.
  virtual Buffer allocate(std::size_t bytes) = 0;
  /// Host memory that ops can read and write too.
  virtual Buffer allocate_host(std::size_t bytes) = 0;

  virtual std::unique_ptr<Stream> create_stream() = 0;
  /// For collectives and events alone. It runs beside the host and the other streams even on a
  /// synchronous device, and its work goes before theirs.
  virtual std::unique_ptr<Stream> create_side_stream() = 0;
  virtual std::unique_ptr<Event> create_event() = 0;
  virtual std::unique_ptr<HostLink> create_host_link() = 0;

  /// Joins this host's ranks of a mesh, to each other and to the other hosts, which make the same
  /// call. `local` are their devices, this one first, and none has work queued. Throws Error.
  virtual std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const> local,
                                                     const MeshOptions& options) = 0;

  virtual Ops& ops() = 0;
};

}  // namespace sailfin
