#include "cli/terminal/interruption.h"

#include <atomic>
#include <csignal>

namespace sailfin::terminal {
namespace {

std::atomic<int> noted_signal = 0;

}  // namespace

void catch_interruptions(std::initializer_list<int> signals) {
  for (const int signal : signals) std::signal(signal, [](int number) { noted_signal = number; });
}

int take_interruption() { return noted_signal.exchange(0); }

}  // namespace sailfin::terminal
