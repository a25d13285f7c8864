#include "backends/cuda/runtime.h"

#include <algorithm>

#include "backends/cuda/check.h"
#include "backends/cuda/load_gate.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

constexpr double kGibibyte = 1 << 30;

class CudaGraph final : public Graph {
 public:
  explicit CudaGraph(cudaGraphExec_t executable) : executable(executable) {}
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() override {
    const LoadPermit permit;
    cudaGraphExecDestroy(executable);
  }

  cudaGraphExec_t executable;
};

template <cudaError_t (*kFree)(void*)>
void release(void* memory) {
  const LoadPermit permit;
  kFree(memory);
}

}  // namespace

OnGpu::OnGpu(int index) {
  check(cudaGetDevice(&earlier_), "asking for the current GPU");
  check(cudaSetDevice(index), "opening the GPU");
}

OnGpu::~OnGpu() { cudaSetDevice(earlier_); }

Buffer allocate_device(std::size_t bytes) {
  const LoadPermit permit;
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    std::size_t available = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&available, &total), "measuring the GPU's memory");
    fail(
        "the GPU is out of memory: {:.2f} GiB more were needed, and {:.2f} of its {:.1f} GiB are "
        "free; stop other programs on it, or use a smaller model or smaller limits",
        bytes / kGibibyte, available / kGibibyte, total / kGibibyte);
  }
  check(status, "allocating memory");
  return {static_cast<std::byte*>(memory), release<cudaFree>};
}

Buffer allocate_pinned(std::size_t bytes) {
  const LoadPermit permit;
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, std::max<std::size_t>(bytes, 1), cudaHostAllocPortable),
        "pinning host memory");
  return {static_cast<std::byte*>(memory), release<cudaFreeHost>};
}

CudaEvent::CudaEvent() {
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
}

CudaEvent::~CudaEvent() { cudaEventDestroy(event_); }

void CudaEvent::wait() { check(cudaEventSynchronize(event_), "running queued work"); }

bool CudaEvent::is_done() const { return cudaEventQuery(event_) != cudaErrorNotReady; }

CudaStream::CudaStream(bool is_urgent) {
  const LoadPermit permit;
  int priority = 0;
  if (is_urgent) check(cudaDeviceGetStreamPriorityRange(nullptr, &priority), "creating a stream");
  check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, priority),
        "creating a stream");
}

CudaStream::~CudaStream() { cudaStreamDestroy(stream_); }

void CudaStream::copy(void* target, const void* source, std::size_t bytes) {
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_), "copying memory");
}

void CudaStream::zero(void* target, std::size_t bytes) {
  check(cudaMemsetAsync(target, 0, bytes, stream_), "clearing memory");
}

void CudaStream::record(Event& event) {
  check(cudaEventRecord(static_cast<CudaEvent&>(event).handle(), stream_), "recording an event");
}

void CudaStream::wait(Event& event) {
  check(cudaStreamWaitEvent(stream_, static_cast<CudaEvent&>(event).handle()), "joining streams");
}

void CudaStream::synchronize() { check(cudaStreamSynchronize(stream_), "running queued work"); }

bool CudaStream::is_capturing() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_, &status), "asking about a stream");
  return status != cudaStreamCaptureStatusNone;
}

std::unique_ptr<Graph> CudaStream::capture(const std::function<void()>& work) {
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "capturing a graph");
  cudaGraph_t graph = nullptr;
  try {
    work();
  } catch (...) {
    if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream_, &graph), "capturing a graph");
  const LoadPermit permit;
  cudaGraphExec_t executable = nullptr;
  const cudaError_t status =
      cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagUseNodePriority);
  cudaGraphDestroy(graph);
  check(status, "building a graph");
  auto result = std::make_unique<CudaGraph>(executable);
  // Otherwise the first request to need this graph would wait for it.
  check(cudaGraphUpload(executable, stream_), "uploading a graph");
  return result;
}

void CudaStream::replay(Graph& graph) {
  check(cudaGraphLaunch(static_cast<CudaGraph&>(graph).executable, stream_), "launching a graph");
}

}  // namespace sailfin::cuda
