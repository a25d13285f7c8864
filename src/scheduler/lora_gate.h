#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <vector>

#include "scheduler/sequence.h"

namespace sailfin {

/// Gives LoRA adapters the device's slots. A sequence joins the scheduler's queue only once its
/// adapter has one, which it then keeps from being given away. Until then it is held here, where it
/// is in nobody's way.
///
/// Adapters get slots in the order in which they began to wait. So that none starves, a slot closes
/// for each that waits: the slot's later sequences are held too, and it runs empty.
class LoraGate {
 public:
  explicit LoraGate(int slots) : slots_(slots) {}

  /// Both give the sequences that may now join the queue, which have their slots set.
  [[nodiscard]] Sequence::Queue enter(std::shared_ptr<Sequence> sequence);
  /// For one that has entered, whether or not it is still held. The caller must own it.
  [[nodiscard]] Sequence::Queue leave(Sequence& sequence);

  /// Whether the slot has a new adapter since the last call for it.
  bool take_load(int slot);

  std::vector<std::shared_ptr<Sequence>> held() const;
  /// Appends the names of the adapters that `running` have, and of those that any others have.
  void list_names(const Sequence::Queue& running, std::vector<std::string>& of_running,
                  std::vector<std::string>& of_waiting) const;

 private:
  struct Slot {
    /// As in LoraAdapter, or zero.
    std::int64_t id = 0;
    std::string name;
    /// The sequences that have passed, and not left.
    int users = 0;
    std::int64_t last_use = 0;
    bool is_closed = false;
    bool needs_load = false;
  };

  /// The held sequences of one adapter.
  struct Line {
    std::int64_t id = 0;
    Sequence::Queue sequences;
  };

  /// Null if the adapter has none.
  Slot* slot_of(std::int64_t id);
  void pass(Sequence::Queue& sequences, Slot& slot, Sequence::Queue& passed);
  /// Gives empty slots away, and closes as many others as adapters still lack one.
  Sequence::Queue settle();
  void close_slots(int count);

  std::vector<Slot> slots_;
  /// Oldest first. None is empty.
  std::list<Line> lines_;
  std::int64_t clock_ = 0;
};

}  // namespace sailfin
