#include "backends/cpu/gloo/cancellable_transport.h"

#include <utility>

#include "core/error.h"

namespace sailfin::cpu {
namespace {

using gloo::transport::Pair;
using gloo::transport::UnboundBuffer;

[[noreturn]] void fail_as_cancelled() { fail("the collective was cancelled"); }

class CancellableBuffer final : public UnboundBuffer {
 public:
  CancellableBuffer(std::unique_ptr<UnboundBuffer> buffer, Cancellation& cancellation)
      : UnboundBuffer(buffer->ptr, buffer->size),
        buffer_(std::move(buffer)),
        cancellation_(cancellation) {
    cancellation_.add(*buffer_);
  }
  ~CancellableBuffer() override { cancellation_.remove(*buffer_); }

  // The collectives ignore what these return, and would go on with data that never came.
  bool waitRecv(int* rank, std::chrono::milliseconds timeout) override {
    if (!buffer_->waitRecv(rank, timeout)) fail_as_cancelled();
    return true;
  }
  bool waitSend(int* rank, std::chrono::milliseconds timeout) override {
    if (!buffer_->waitSend(rank, timeout)) fail_as_cancelled();
    return true;
  }

  void abortWaitRecv() override { buffer_->abortWaitRecv(); }
  void abortWaitSend() override { buffer_->abortWaitSend(); }
  void send(int rank, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    buffer_->send(rank, slot, offset, bytes);
  }
  void recv(int rank, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    buffer_->recv(rank, slot, offset, bytes);
  }
  void recv(std::vector<int> ranks, std::uint64_t slot, std::size_t offset,
            std::size_t bytes) override {
    buffer_->recv(std::move(ranks), slot, offset, bytes);
  }

 private:
  std::unique_ptr<UnboundBuffer> buffer_;
  Cancellation& cancellation_;
};

class CancellableTransport final : public gloo::transport::Context {
 public:
  CancellableTransport(std::shared_ptr<Context> transport,
                       std::shared_ptr<Cancellation> cancellation)
      : Context(transport->rank, transport->size),
        transport_(std::move(transport)),
        cancellation_(std::move(cancellation)) {}

  std::unique_ptr<Pair>& getPair(int peer) override { return transport_->getPair(peer); }
  std::unique_ptr<Pair>& createPair(int peer) override { return transport_->createPair(peer); }
  std::unique_ptr<UnboundBuffer> createUnboundBuffer(void* data, std::size_t bytes) override {
    return std::make_unique<CancellableBuffer>(transport_->createUnboundBuffer(data, bytes),
                                               *cancellation_);
  }

 private:
  std::shared_ptr<Context> transport_;
  std::shared_ptr<Cancellation> cancellation_;
};

}  // namespace

void Cancellation::cancel() {
  const std::lock_guard lock(mutex_);
  is_cancelled_ = true;
  // Each also holds for a wait that has yet to begin.
  for (UnboundBuffer* buffer : buffers_) {
    buffer->abortWaitRecv();
    buffer->abortWaitSend();
  }
}

void Cancellation::add(UnboundBuffer& buffer) {
  const std::lock_guard lock(mutex_);
  if (is_cancelled_) fail_as_cancelled();
  buffers_.push_back(&buffer);
}

void Cancellation::remove(UnboundBuffer& buffer) {
  const std::lock_guard lock(mutex_);
  std::erase(buffers_, &buffer);
}

std::shared_ptr<gloo::transport::Context> cancellable_transport(
    std::shared_ptr<gloo::transport::Context> transport,
    std::shared_ptr<Cancellation> cancellation) {
  return std::make_shared<CancellableTransport>(std::move(transport), std::move(cancellation));
}

}  // namespace sailfin::cpu
