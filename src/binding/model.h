#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/json.h"
#include "sailfin/engine.h"
#include "server/request/fields.h"

namespace sailfin::binding {

/// What stands behind one LLM object. Once it is loaded, any thread may use it.
class Model {
 public:
  Model(EngineOptions options, bool honours_priority);

  /// `folder` holds the files of the model that the options name. Throws Error.
  void load(const std::string& folder);
  Engine& engine() const { return *engine_; }
  /// May be asked while it loads.
  bool has_failed() const { return is_loaded_ && engine_->failure(); }

  /// Those fields of SamplingParams for which the model has defaults of its own.
  Json sampling_defaults() const;

  /// Gives its id. Throws RequestError.
  std::int64_t load_lora(const std::string& name, const std::string& path);
  std::shared_ptr<const LoraAdapter> lora(std::int64_t id) const;

  // These two throw RequestError.
  /// From the body of a completion with one prompt.
  Request read_request(const JsonField& body) const;
  /// Python's TextPrompt for each of `conversations`, by `chat_template` or else the model's own.
  Json render(const JsonField& arguments) const;

 private:
  EngineOptions options_;
  bool honours_priority_;
  std::unique_ptr<Engine> engine_;
  std::atomic<bool> is_loaded_ = false;
  mutable std::mutex mutex_;
  /// By id, as one batch may have several loads of a name.
  std::map<std::int64_t, std::shared_ptr<const LoraAdapter>> loras_;
};

}  // namespace sailfin::binding
