#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "scheduler/sequence.h"

namespace sailfin {

struct TowerOptions {
  /// Those of the cache of features, in tokens. No tile has more than either.
  int feature_rows = 0;
  int pass_tokens = 0;
  int layers = 0;
  /// Whether a chunk must not end within a tile.
  bool keeps_tiles_whole = false;
  /// What a tile of so many tokens adds to the time of a step.
  std::function<double(int tokens)> seconds;
};

/// What the vision tower does at the start of a step.
struct TowerWork {
  struct Job {
    std::shared_ptr<const Sequence> sequence;
    /// Among its tiles.
    int tile = 0;
    /// For each token, its row in the cache of features.
    std::vector<std::int32_t> rows;
  };

  std::vector<Job> jobs;
  /// Only a lone tile is ever spread over several steps.
  Range layers;
};

/// Decides when tiles pass the vision tower, and keeps their features for as long as there is room.
///
/// Steps run in order, so features are held only within the step that reads them. If they are gone
/// by a prompt's next chunk, the tile passes again.
class TowerScheduler {
 public:
  explicit TowerScheduler(TowerOptions options);

  /// That of the step so far.
  const TowerWork& work() const { return work_; }
  /// Of all tiles that have passed.
  std::int64_t encoded_tokens() const { return encoded_tokens_; }

  void start_step();
  /// Whether the tile's features are there for this step. It takes the time of any work that it
  /// adds from `seconds`. The answer is yes if nothing else has been asked for in this step, and
  /// that `has_rows` only with this tile.
  bool provide(const std::shared_ptr<Sequence>& sequence, int tile, bool has_rows, double& seconds);
  /// Of a tile that has been provided, as in TowerWork::Job.
  std::span<const std::int32_t> rows_of(const Digest& key) const { return index_.at(key)->rows; }

 private:
  struct Entry {
    Digest key = {};
    std::vector<std::int32_t> rows;
    /// The latest that read it or worked on it.
    std::int64_t step = 0;
    int layers_done = 0;
  };

  bool begin(const PromptTile& tile);
  void give_back(const Entry& entry);

  TowerOptions options_;
  /// The least recently used first.
  std::list<Entry> cached_;
  std::map<Digest, std::list<Entry>::iterator> index_;
  /// The tile whose states are in the tower's buffers, on their way through the layers.
  std::optional<Entry> begun_;
  std::vector<std::int32_t> free_rows_;
  TowerWork work_;
  int work_tokens_ = 0;
  std::int64_t step_ = 0;
  std::int64_t encoded_tokens_ = 0;
};

}  // namespace sailfin
