#pragma once

// The few calls of NCCL that are used. It is loaded when a group first needs it, and its binary
// interface is declared here, so that neither building nor serving on one node takes a copy of it.

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>

#include "core/dtype.h"

namespace sailfin::cuda {

class Nccl {
 public:
  enum class Status : int {
    kSuccess = 0,
    kSystemError = 2,
    kInvalidUsage = 5,
    kRemoteError = 6,
    kInProgress = 7
  };
  enum class Type : int { kByte = 1, kFloat16 = 6, kBFloat16 = 9 };
  enum class Operation : int { kSum = 0 };
  using Handle = struct Opaque*;
  struct Id {
    std::array<char, 128> bytes;
  };
  struct Config;

  /// Throws Error if the library is missing or too old.
  static const Nccl& get();
  static Type type_of(DType type) {
    return type == DType::kFloat16 ? Type::kFloat16 : Type::kBFloat16;
  }

  /// Throws Error, with NCCL's reason and the usual cure, unless `status` is a success.
  void check(Status status, const char* action) const;
  /// Waits for all `size` ranks. The communicator's kernels have at most `blocks` blocks.
  Handle join(const Id& id, int rank, int size, int blocks) const;

  Status (*create_id)(Id*);
  Status (*abort)(Handle);
  Status (*find_async_error)(Handle, Status*);
  Status (*start_group)();
  Status (*end_group)();
  Status (*all_reduce)(const void*, void*, std::size_t, Type, Operation, Handle, cudaStream_t);
  Status (*reduce)(const void*, void*, std::size_t, Type, Operation, int root, Handle,
                   cudaStream_t);
  Status (*broadcast)(const void*, void*, std::size_t, Type, int root, Handle, cudaStream_t);
  Status (*send)(const void*, std::size_t, Type, int peer, Handle, cudaStream_t);
  Status (*receive)(void*, std::size_t, Type, int peer, Handle, cudaStream_t);

 private:
  Nccl();

  Status (*join_)(Handle*, int size, Id, int rank, Config*);
  const char* (*describe_)(Status);
  const char* (*last_error_)(Handle);
};

}  // namespace sailfin::cuda
