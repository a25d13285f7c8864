#include "scheduler/lora_gate.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace sailfin {

Sequence::Queue LoraGate::enter(std::shared_ptr<Sequence> sequence) {
  const std::int64_t id = sequence->lora()->id;
  auto line = std::ranges::find(lines_, id, &Line::id);
  if (line == lines_.end()) line = lines_.insert(line, {.id = id});
  Sequence& entered = *sequence;
  entered.place_ = line->sequences.insert(line->sequences.end(), std::move(sequence));
  entered.state_ = Sequence::State::kHeld;
  return settle();
}

Sequence::Queue LoraGate::leave(Sequence& sequence) {
  if (sequence.state_ == Sequence::State::kHeld) {
    const auto line = std::ranges::find(lines_, sequence.lora()->id, &Line::id);
    line->sequences.erase(sequence.place_);
    if (line->sequences.empty()) lines_.erase(line);
  } else {
    Slot& slot = slots_[sequence.lora_slot_];
    slot.last_use = ++clock_;
    if (--slot.users > 0) return {};
  }
  return settle();
}

bool LoraGate::take_load(int slot) { return std::exchange(slots_[slot].needs_load, false); }

std::vector<std::shared_ptr<Sequence>> LoraGate::held() const {
  std::vector<std::shared_ptr<Sequence>> all;
  for (const Line& line : lines_)
    all.insert(all.end(), line.sequences.begin(), line.sequences.end());
  return all;
}

void LoraGate::list_names(const Sequence::Queue& running, std::vector<std::string>& of_running,
                          std::vector<std::string>& of_waiting) const {
  if (slots_.empty()) return;
  std::vector<int> counts(slots_.size());
  for (const auto& sequence : running) {
    if (sequence->lora() != nullptr) ++counts[sequence->lora_slot_];
  }
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    if (counts[index] > 0) of_running.push_back(slots_[index].name);
    if (counts[index] < slots_[index].users) of_waiting.push_back(slots_[index].name);
  }
  for (const Line& line : lines_) of_waiting.push_back(line.sequences.front()->lora()->name);
}

LoraGate::Slot* LoraGate::slot_of(std::int64_t id) {
  const auto slot = std::ranges::find(slots_, id, &Slot::id);
  return slot == slots_.end() ? nullptr : &*slot;
}

void LoraGate::pass(Sequence::Queue& sequences, Slot& slot, Sequence::Queue& passed) {
  for (const auto& sequence : sequences) {
    sequence->lora_slot_ = static_cast<int>(&slot - slots_.data());
  }
  slot.users += static_cast<int>(sequences.size());
  passed.splice(passed.end(), sequences);
}

Sequence::Queue LoraGate::settle() {
  Sequence::Queue passed;
  int lacking = 0;
  for (Line& line : lines_) {
    Slot* slot = slot_of(line.id);
    // Once an older line has found no empty slot, there is none.
    if (slot == nullptr && lacking == 0) {
      slot = &*std::ranges::min_element(
          slots_, {}, [](const Slot& any) { return std::tie(any.users, any.last_use); });
      if (slot->users == 0) {
        *slot = {.id = line.id, .name = line.sequences.front()->lora()->name, .needs_load = true};
      }
    }
    if (slot == nullptr || slot->id != line.id) {
      ++lacking;
    } else if (slot->users == 0) {
      slot->is_closed = false;
      pass(line.sequences, *slot, passed);
    }
  }
  close_slots(std::min(lacking, static_cast<int>(slots_.size())));
  std::erase_if(lines_, [&](Line& line) {
    Slot* const slot = slot_of(line.id);
    if (slot != nullptr && !slot->is_closed) pass(line.sequences, *slot, passed);
    return line.sequences.empty();
  });
  return passed;
}

/// Those with the fewest users should run empty first.
void LoraGate::close_slots(int count) {
  const auto order = [](const Slot& slot) { return std::tie(slot.is_closed, slot.users); };
  auto closed = std::ranges::count_if(slots_, &Slot::is_closed);
  for (; closed < count; ++closed) std::ranges::min_element(slots_, {}, order)->is_closed = true;
  for (; closed > count; --closed) std::ranges::max_element(slots_, {}, order)->is_closed = false;
}

}  // namespace sailfin
