#pragma once

#include <functional>
#include <memory>

#include "ops/mesh.h"

namespace sailfin {

/// A part of a step that is captured when it first runs, and replayed from then on.
class StepGraph {
 public:
  /// `work` queues it. `mesh` is null if it has no collectives. Otherwise all ranks must be at the
  /// same run of it.
  void run(Stream& stream, Mesh* mesh, const std::function<void()>& work) {
    if (!graph_) {
      // A first launch may load kernels and pick algorithms, which a capture does not allow.
      work();
      graph_ = stream.capture(work);
    } else if (mesh == nullptr) {
      stream.replay(*graph_);
    } else {
      mesh->replay(stream, *graph_);
    }
  }

 private:
  std::unique_ptr<Graph> graph_;
};

}  // namespace sailfin
