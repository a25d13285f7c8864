#include "engine/step_masks.h"

#include <algorithm>
#include <utility>

namespace sailfin {
namespace {

constexpr std::chrono::nanoseconds kLeastPatience = std::chrono::milliseconds(2);
constexpr std::chrono::nanoseconds kMostPatience = std::chrono::milliseconds(20);

/// The masks of one chunk.
struct Rows {
  Chunk* chunk;
  std::span<std::uint32_t> masks;

  Choice& choice() const { return static_cast<Choice&>(*chunk->sequence); }
  bool fill() const {
    return choice().masks->fill(choice().tokens().subspan(choice().prompt_length()), masks,
                                std::span(choice().drafts).first(chunk->drafts));
  }
};

}  // namespace

std::vector<StepMasks> MaskGatherer::gather(std::span<std::vector<Chunk>> step, bool is_alone) {
  const std::chrono::nanoseconds patience = std::clamp(step_time_, kLeastPatience, kMostPatience);
  auto deadline = MaskPool::Clock::now() + patience;
  const std::size_t words = mask_words(vocab_size_);
  std::vector<StepMasks> masks(step.size());
  std::vector<Rows> unfilled;
  std::vector<MaskJob*> awaited;
  for (std::size_t dp_rank = 0; dp_rank < step.size(); ++dp_rank) {
    std::size_t count = 0;
    for (const Chunk& chunk : step[dp_rank]) count += needs_mask(chunk) ? chunk.sampled_count() : 0;
    masks[dp_rank].resize(count * words);
    std::span left(masks[dp_rank]);
    for (Chunk& chunk : step[dp_rank]) {
      if (!needs_mask(chunk)) continue;
      const Rows rows = {&chunk, left.first(chunk.sampled_count() * words)};
      left = left.subspan(rows.masks.size());
      Choice& choice = rows.choice();
      if (choice.is_finished()) continue;
      if (!choice.masks) choice.masks = std::make_unique<MaskBuilder>(*choice.request);
      if (rows.fill()) continue;
      unfilled.push_back(rows);
      const std::shared_ptr<MaskJob>& job = choice.masks->job();
      if (job->stage != MaskJob::Stage::kIdle) continue;
      // One that was late the last time will likely be late again.
      if (job->duration < patience || is_alone) awaited.push_back(job.get());
      pool_.start(job);
    }
  }

  while (!awaited.empty() && !pool_.wait_for(awaited, deadline) && is_alone &&
         !inbox_.has_mail(replica_)) {
    deadline += patience;
  }
  for (const Rows& rows : unfilled) {
    const auto wake = [&inbox = inbox_, sleeper = std::weak_ptr(rows.chunk->sequence)] {
      if (const auto sequence = sleeper.lock()) {
        inbox.resume({std::static_pointer_cast<Choice>(sequence)});
      }
    };
    if (pool_.call_when_done(*rows.choice().masks->job(), wake)) {
      Scheduler::sit_out(*rows.chunk);
      ++late_count_;
    } else {
      rows.fill();
    }
  }
  return masks;
}

void MaskGatherer::note_step_end() {
  const auto now = MaskPool::Clock::now();
  step_time_ = now - std::exchange(last_step_end_, now);
}

}  // namespace sailfin
