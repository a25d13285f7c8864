#pragma once

#include <future>

namespace sailfin {

/// Runs the task on a detached thread whose stack holds a recursion as deep as any accepted
/// grammar is long. Throws Error if there is no thread to be had.
void run_on_deep_thread(std::packaged_task<void()> task);

}  // namespace sailfin
