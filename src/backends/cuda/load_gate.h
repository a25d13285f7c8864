#pragma once

// Loading a kernel, and allocating or freeing memory, can wait for all work on the GPU while they
// hold the driver's locks. If one rank's collective already spins there, its peers can never launch
// theirs. So a process does such things only while no collective is partly launched.

namespace sailfin::cuda {

/// While one exists, no collective is partly launched. Any number may exist at once.
class LoadPermit {
 public:
  LoadPermit();
  LoadPermit(const LoadPermit&) = delete;
  LoadPermit& operator=(const LoadPermit&) = delete;
  ~LoadPermit();
};

/// Waits until no LoadPermit exists. New ones wait until finish_launch() was called `count` times.
void announce_launches(int count);
void finish_launch();

}  // namespace sailfin::cuda
