#include "engine/request/inbox.h"

#include <utility>

#include "sailfin/error.h"

namespace sailfin {

void Inbox::add(const Choices& choices) {
  const std::lock_guard lock(mutex_);
  if (closing_reason_) throw Error(*closing_reason_);
  sort_into(&Mail::arrived, choices);
}

void Inbox::cancel(const Choices& choices) {
  const std::lock_guard lock(mutex_);
  if (closing_reason_) return;
  sort_into(&Mail::cancelled, choices);
}

void Inbox::resume(const Choices& choices) {
  const std::lock_guard lock(mutex_);
  if (closing_reason_) return;
  sort_into(&Mail::resumed, choices);
}

void Inbox::close(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!closing_reason_) closing_reason_ = reason;
  for (Box& box : boxes_) box.has_mail.notify_one();
}

std::optional<std::string> Inbox::closing_reason() const {
  const std::lock_guard lock(mutex_);
  return closing_reason_;
}

Inbox::Mail Inbox::take(int replica) {
  const std::lock_guard lock(mutex_);
  Mail& mail = boxes_[replica].mail;
  mail.is_last = closing_reason_.has_value();
  return std::exchange(mail, {});
}

bool Inbox::has_mail(int replica) const {
  const std::lock_guard lock(mutex_);
  return is_due(boxes_[replica].mail);
}

void Inbox::wait(int replica) {
  std::unique_lock lock(mutex_);
  Box& box = boxes_[replica];
  box.has_mail.wait(lock, [&] { return is_due(box.mail); });
}

bool Inbox::is_due(const Mail& mail) const {
  return closing_reason_ || !mail.arrived.empty() || !mail.cancelled.empty() ||
         !mail.resumed.empty();
}

void Inbox::sort_into(Choices Mail::* list, const Choices& choices) {
  for (const std::shared_ptr<Choice>& choice : choices) {
    Box& box = boxes_[choice->dp_rank / dp_size_];
    if ((box.mail.*list).empty()) box.has_mail.notify_one();
    (box.mail.*list).push_back(choice);
  }
}

}  // namespace sailfin
