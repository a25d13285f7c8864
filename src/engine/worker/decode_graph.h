#pragma once

#include <functional>
#include <memory>

#include "core/matrix.h"
#include "ops/mesh.h"

namespace sailfin {

/// A decode pass from the embedding to the logits.
class DecodeGraph {
 public:
  /// `pass` queues it and gives the logits. Returns when the stream is idle.
  void capture(Stream& stream, const std::function<Matrix()>& pass) {
    // A first launch may load kernels and pick algorithms, which a capture does not allow.
    logits_ = pass();
    graph_ = stream.capture([&] { pass(); });
    stream.synchronize();
  }

  /// `mesh` is null if the pass has no collectives. Gives the logits.
  const Matrix& replay(Stream& stream, Mesh* mesh) const {
    if (mesh == nullptr) {
      stream.replay(*graph_);
    } else {
      mesh->replay(stream, *graph_);
    }
    return logits_;
  }

 private:
  std::unique_ptr<Graph> graph_;
  Matrix logits_;
};

}  // namespace sailfin
