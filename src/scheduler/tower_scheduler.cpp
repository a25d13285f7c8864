#include "scheduler/tower_scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace sailfin {

TowerScheduler::TowerScheduler(TowerOptions options)
    : options_(std::move(options)), free_rows_(options_.feature_rows) {
  std::iota(free_rows_.begin(), free_rows_.end(), 0);
}

void TowerScheduler::start_step() {
  ++step_;
  work_.jobs.clear();
  work_tokens_ = 0;
}

bool TowerScheduler::provide(const std::shared_ptr<Sequence>& sequence, int index, bool has_rows,
                             double& seconds) {
  const PromptTile& tile = sequence->tiles()[index];
  if (const auto found = index_.find(tile.key); found != index_.end()) {
    found->second->step = step_;
    cached_.splice(cached_.end(), cached_, found->second);
    return true;
  }
  const double layer_seconds = options_.seconds(tile.tokens()) / options_.layers;
  if (!work_.jobs.empty()) {
    const bool may_join = work_.layers.count == options_.layers &&
                          work_tokens_ + tile.tokens() <= options_.pass_tokens &&
                          layer_seconds * options_.layers <= seconds;
    if (!may_join) return false;
  }
  if (begun_ && begun_->key != tile.key) {
    // Whoever wants that one asks in every step.
    if (has_rows && begun_->step + 1 >= step_) return false;
    give_back(*std::exchange(begun_, std::nullopt));
  }
  if (!begun_ && !begin(tile)) return false;

  int layers = options_.layers - begun_->layers_done;
  if (has_rows && layers * layer_seconds > seconds) {
    layers = std::max(static_cast<int>(std::max(seconds, 0.0) / layer_seconds), 1);
  }
  seconds -= layers * layer_seconds;
  work_.jobs.push_back({sequence, index, begun_->rows});
  work_.layers = {begun_->layers_done, layers};
  work_tokens_ += tile.tokens();
  begun_->step = step_;
  begun_->layers_done += layers;
  if (begun_->layers_done < options_.layers) return false;
  index_[tile.key] = cached_.insert(cached_.end(), *std::exchange(begun_, std::nullopt));
  encoded_tokens_ += tile.tokens();
  return true;
}

bool TowerScheduler::begin(const PromptTile& tile) {
  while (std::ssize(free_rows_) < tile.tokens()) {
    if (cached_.empty() || cached_.front().step == step_) return false;
    give_back(cached_.front());
    index_.erase(cached_.front().key);
    cached_.pop_front();
  }
  const auto first = free_rows_.end() - tile.tokens();
  begun_ = {.key = tile.key, .rows = {first, free_rows_.end()}};
  free_rows_.erase(first, free_rows_.end());
  return true;
}

void TowerScheduler::give_back(const Entry& entry) {
  free_rows_.insert(free_rows_.end(), entry.rows.begin(), entry.rows.end());
}

}  // namespace sailfin
