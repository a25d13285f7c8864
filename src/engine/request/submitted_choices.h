#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "engine/request/inbox.h"
#include "sailfin/engine.h"

namespace sailfin {

/// Puts choices in the inbox, and cancels those that are still open when it is destroyed.
class SubmittedChoices final : public Submission {
 public:
  /// Throws Error if the inbox is closed.
  SubmittedChoices(std::shared_ptr<Inbox> inbox, Choices choices)
      : inbox_(std::move(inbox)), choices_(std::move(choices)) {
    inbox_->add(choices_);
  }

  ~SubmittedChoices() override {
    std::erase_if(choices_, [](const auto& choice) { return choice->is_closed.exchange(true); });
    if (!choices_.empty()) inbox_->cancel(choices_);
  }

 private:
  std::shared_ptr<Inbox> inbox_;
  Choices choices_;
};

}  // namespace sailfin
