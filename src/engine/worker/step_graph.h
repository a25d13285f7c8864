#pragma once

#include <functional>
#include <memory>

#include "ops/mesh.h"

namespace sailfin {

/// A captured part of a step.
class StepGraph {
 public:
  /// `work` queues it, and must do no harm if it runs. Returns when the stream is idle.
  void capture(Stream& stream, const std::function<void()>& work) {
    // A first launch may load kernels and pick algorithms, which a capture does not allow.
    work();
    graph_ = stream.capture(work);
    stream.synchronize();
  }

  /// `mesh` is null if the work has no collectives.
  void replay(Stream& stream, Mesh* mesh) const {
    if (mesh == nullptr) {
      stream.replay(*graph_);
    } else {
      mesh->replay(stream, *graph_);
    }
  }

 private:
  std::unique_ptr<Graph> graph_;
};

}  // namespace sailfin
