#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cache/cache_spec.h"
#include "engine/worker/step_packer.h"
#include "models/model.h"
#include "ops/mesh.h"

namespace sailfin {

/// Guesses the tokens that follow a sequence's newest, on one rank. Its guesses decide only how
/// many tokens a step gains, never which. All ranks of a TP group make the same.
class Drafter {
 public:
  /// What it works with. All of it must outlive the drafter.
  struct Rank {
    Device& device;
    const Context& context;
    const Settings& settings;
    const Partition& partition;
    const Model& target;
    const Slots& slots;
    const CacheSpec& cache;
  };

  virtual ~Drafter() = default;

  // As in Runner.
  virtual void join(Mesh& /*mesh*/) {}
  /// Gets the memory for all of cache_needs().
  virtual void use_cache(std::span<const CachePlanes> layers) = 0;
  /// `upload` prepares an order and sends it to the device.
  virtual void capture_graphs(const std::function<void(const StepOrder&)>& /*upload*/) {}

  // What each step keeps for it. Both hold once it has its cache.
  virtual TokenCache token_cache() const { return {}; }
  virtual std::span<const Tap> taps() const { return {}; }

  /// What prepare() writes at most.
  virtual std::size_t order_bytes() const { return 0; }
  /// Comes before the step's own sections. It writes as much for all steps of one graph.
  virtual void prepare(const StepOrder& /*order*/, SectionWriter& /*writer*/) {}
  /// Queues what comes of a committed step. It is the same for all steps of one graph. `results`
  /// are as in CommitTokensArgs.
  virtual void follow(const PackedStep& step, SampleResult* results) = 0;
  /// Queues the rest.
  virtual void draft() {}
};

/// Null without speculation. Loads a model if there is one, and throws Error.
std::unique_ptr<Drafter> create_drafter(const Drafter::Rank& rank);

/// Adds the drafter's to those of the target.
void add_cache_needs(const Settings& settings, const ModelOptions& target,
                     std::vector<CacheNeed>& needs);

}  // namespace sailfin
