#pragma once

#include <chrono>
#include <initializer_list>

namespace sailfin::terminal {

/// How long a wait may go without a look at take_interruption().
inline constexpr std::chrono::milliseconds kInterruptionPeriod(50);

/// From now on these signals are only noted.
void catch_interruptions(std::initializer_list<int> signals);
/// The signal that came since the last call, or zero.
int take_interruption();

/// What a shell reports for a program that the signal ended.
constexpr int exit_status_for(int signal) { return 128 + signal; }

}  // namespace sailfin::terminal
