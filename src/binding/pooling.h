#pragma once

#include <future>
#include <memory>

#include "core/json_field.h"
#include "sailfin/engine.h"
#include "sailfin/pooling.h"

namespace sailfin::binding {

/// One request for embeddings or scores. Destroying it cancels the request.
class PoolingBatch {
 public:
  /// Takes the body of /v1/embeddings or of /score. Throws as Engine::pool does.
  PoolingBatch(Engine& engine, const JsonField& body);

  /// Waits for the result, but only briefly, so that Python can attend to Ctrl-C. It is null until
  /// then, and is given once. Throws Error if the request has failed.
  Json poll();

 private:
  std::future<PoolingResult> result_;
  std::unique_ptr<Submission> submission_;
};

}  // namespace sailfin::binding
