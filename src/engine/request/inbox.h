#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/request/choice.h"

namespace sailfin {

/// Work on a DP rank's cache, which only its step thread may touch.
struct Errand {
  int dp_rank = 0;
  /// Called before each step is scheduled, and when copies have ended, until it gives true.
  std::function<bool(CacheManager&)> run;
};

/// How other threads reach the step loops. Submissions share it, as they may outlive the engine.
class Inbox {
 public:
  struct Mail {
    Choices arrived;
    Choices cancelled;
    /// They sat out a step, and can go on.
    Choices resumed;
    std::vector<Errand> errands;
    /// No more will arrive.
    bool is_last = false;
  };

  Inbox(int replicas, int dp_size) : dp_size_(dp_size), boxes_(replicas) {}

  /// Those of one replica reach its loop together. Throws Error once the inbox is closed.
  void add(const Choices& choices);
  void cancel(const Choices& choices);
  void resume(const Choices& choices);
  /// Once the inbox is closed, it is destroyed without having run.
  void post(const Errand& errand);
  /// The first reason stands.
  void close(const std::string& reason);
  std::optional<std::string> closing_reason() const;

  Mail take(int replica);
  /// Whether there is something to take.
  bool has_mail(int replica) const;
  /// Ends the replica's wait, or its next one unless it takes its mail first.
  void wake(int replica);
  /// Sleeps until there is mail. False if that takes longer than any `patience`.
  bool wait(int replica, std::optional<std::chrono::milliseconds> patience = {});

 private:
  struct Box {
    Mail mail;
    bool is_woken = false;
    std::condition_variable has_mail;
  };

  bool is_due(const Mail& mail) const;
  void sort_into(Choices Mail::* list, const Choices& choices);

  int dp_size_;
  mutable std::mutex mutex_;
  std::vector<Box> boxes_;
  std::optional<std::string> closing_reason_;
};

}  // namespace sailfin
