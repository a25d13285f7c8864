#include "engine/step_masks.h"

#include <algorithm>
#include <utility>

namespace sailfin {
namespace {

constexpr std::chrono::nanoseconds kLeastPatience = std::chrono::milliseconds(2);
constexpr std::chrono::nanoseconds kMostPatience = std::chrono::milliseconds(20);

struct Row {
  Chunk* chunk;
  std::span<std::uint32_t> mask;

  Choice& choice() const { return static_cast<Choice&>(*chunk->sequence); }
  bool fill() const {
    return choice().masks->fill(choice().tokens().subspan(choice().prompt_length()), mask);
  }
};

}  // namespace

std::vector<StepMasks> MaskGatherer::gather(std::span<std::vector<Chunk>> step) {
  const std::chrono::nanoseconds patience = std::clamp(step_time_, kLeastPatience, kMostPatience);
  const auto deadline = MaskPool::Clock::now() + patience;
  const std::size_t words = mask_words(vocab_size_);
  std::vector<StepMasks> masks(step.size());
  std::vector<Row> unfilled;
  std::vector<MaskJob*> awaited;
  for (std::size_t dp_rank = 0; dp_rank < step.size(); ++dp_rank) {
    masks[dp_rank].resize(std::ranges::count_if(step[dp_rank], needs_mask) * words);
    std::size_t index = 0;
    for (Chunk& chunk : step[dp_rank]) {
      if (!needs_mask(chunk)) continue;
      const Row row = {&chunk, std::span(masks[dp_rank]).subspan(index++ * words, words)};
      Choice& choice = row.choice();
      if (choice.is_finished()) continue;
      if (!choice.masks) choice.masks = std::make_unique<MaskBuilder>(*choice.request);
      if (row.fill()) continue;
      unfilled.push_back(row);
      const std::shared_ptr<MaskJob>& job = choice.masks->job();
      if (job->stage != MaskJob::Stage::kIdle) continue;
      // One that was late the last time will likely be late again.
      if (job->duration < patience) awaited.push_back(job.get());
      pool_.start(job);
    }
  }

  if (!awaited.empty()) pool_.wait_for(awaited, deadline);
  for (const Row& row : unfilled) {
    const auto wake = [&inbox = inbox_, sleeper = std::weak_ptr(row.chunk->sequence)] {
      if (const auto sequence = sleeper.lock()) {
        inbox.resume({std::static_pointer_cast<Choice>(sequence)});
      }
    };
    if (pool_.call_when_done(*row.choice().masks->job(), wake)) {
      Scheduler::sit_out(*row.chunk);
      ++late_count_;
    } else {
      row.fill();
    }
  }
  return masks;
}

void MaskGatherer::note_step_end() {
  const auto now = MaskPool::Clock::now();
  step_time_ = now - std::exchange(last_step_end_, now);
}

}  // namespace sailfin
