#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <vector>

namespace sailfin::cpu {

/// Where the threads of a group show each other their memory. They block, and never spin.
///
/// A collective is one open() and then one or more sync(). Only open() can fail, and if it does for
/// one member it does for all. So nobody leaves, and frees its memory, while another reads it.
class Meeting {
 public:
  using Pointers = std::array<const void*, 3>;

  /// `ranks` are the members' numbers in the mesh, for messages.
  Meeting(std::vector<int> ranks, std::chrono::milliseconds patience);

  int size() const { return static_cast<int>(ranks_.size()); }

  /// Waits for all members. Throws Error after cancel(), or if one is late.
  void open(int member, const Pointers& pointers);
  /// What a member gave to open(). It is valid until the collective's last sync().
  template <typename T>
  const T* shown_by(int member, int index = 0) const {
    return static_cast<const T*>(shown_[member][index]);
  }
  /// Waits for all members, which must not throw between open() and the last of these.
  void sync();

  void cancel();

 private:
  /// Returns the round that the caller has joined, which is over if it was the last to arrive.
  std::uint64_t arrive();

  const std::vector<int> ranks_;
  const std::chrono::milliseconds patience_;
  std::vector<Pointers> shown_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t round_ = 0;
  int arrived_ = 0;
  /// How many collectives each member has begun.
  std::vector<std::uint64_t> opened_;
  bool is_cancelled_ = false;
};

}  // namespace sailfin::cpu
