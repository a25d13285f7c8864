#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "ops/device.h"

namespace sailfin::cuda {

/// Makes a GPU the calling thread's, for a scope.
class OnGpu {
 public:
  explicit OnGpu(int index);
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();

 private:
  int earlier_ = 0;
};

// Both are on the calling thread's GPU, and throw Error when memory runs out.
Buffer allocate_device(std::size_t bytes);
Buffer allocate_pinned(std::size_t bytes);

class CudaEvent final : public Event {
 public:
  CudaEvent();
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override;

  void wait() override;
  bool is_done() const override;
  cudaEvent_t handle() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

class CudaStream final : public Stream {
 public:
  /// The work of an urgent stream takes free multiprocessors first, in a graph too.
  explicit CudaStream(bool is_urgent = false);
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() override;

  void copy(void* target, const void* source, std::size_t bytes) override;
  void zero(void* target, std::size_t bytes) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override;
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override;
  void replay(Graph& graph) override;

  cudaStream_t handle() const { return stream_; }
  bool is_capturing() const;

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace sailfin::cuda
