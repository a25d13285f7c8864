#pragma once

namespace sailfin {

class Stream;
class Workspace;

/// Where and how an op runs.
struct Context {
  Stream* stream = nullptr;
  Workspace* workspace = nullptr;
  /// The most SMs that a persistent kernel may occupy. Zero means all.
  int sm_budget = 0;
  /// Whether a side stream may hold some SMs for a while, so that work should not be dealt to them
  /// ahead.
  bool is_contended = false;
  /// Whether the next op has work that needs nothing of this one, and so should find room on the
  /// SMs beside it.
  bool has_early_successor = false;
};

}  // namespace sailfin
