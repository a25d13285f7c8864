#include "text/grammar/deep_thread.h"

#include <pthread.h>

#include <memory>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

using Task = std::packaged_task<void()>;

/// Only the part that is used takes memory.
constexpr std::size_t kStackBytes = std::size_t{512} << 20;

void* run_and_delete(void* task) {
  (*std::unique_ptr<Task>(static_cast<Task*>(task)))();
  return nullptr;
}

}  // namespace

void run_on_deep_thread(Task task) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  Task* const owned = std::make_unique<Task>(std::move(task)).release();
  pthread_t thread = {};
  const int error = pthread_create(&thread, &attributes, run_and_delete, owned);
  pthread_attr_destroy(&attributes);
  if (error == 0) return;
  delete owned;
  fail("no thread could be started: {}", std::generic_category().message(error));
}

}  // namespace sailfin
