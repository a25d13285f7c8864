#include "engine/request/inbox.h"

#include <utility>

#include "core/patience.h"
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

void Inbox::post(const Errand& errand) {
  const std::lock_guard lock(mutex_);
  if (closing_reason_) return;
  Box& box = boxes_[errand.dp_rank / dp_size_];
  box.mail.errands.push_back(errand);
  box.has_mail.notify_one();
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
  boxes_[replica].is_woken = false;
  mail.is_last = closing_reason_.has_value();
  return std::exchange(mail, {});
}

bool Inbox::has_mail(int replica) const {
  const std::lock_guard lock(mutex_);
  return is_due(boxes_[replica].mail);
}

void Inbox::wake(int replica) {
  const std::lock_guard lock(mutex_);
  boxes_[replica].is_woken = true;
  boxes_[replica].has_mail.notify_one();
}

bool Inbox::wait(int replica, std::optional<std::chrono::milliseconds> patience) {
  std::unique_lock lock(mutex_);
  Box& box = boxes_[replica];
  const auto is_over = [&] { return box.is_woken || is_due(box.mail); };
  if (patience) return Patience(*patience).wait(box.has_mail, lock, is_over);
  box.has_mail.wait(lock, is_over);
  return true;
}

bool Inbox::is_due(const Mail& mail) const {
  return closing_reason_ || !mail.arrived.empty() || !mail.cancelled.empty() ||
         !mail.resumed.empty() || !mail.errands.empty();
}

void Inbox::sort_into(Choices Mail::* list, const Choices& choices) {
  for (const std::shared_ptr<Choice>& choice : choices) {
    Box& box = boxes_[choice->dp_rank / dp_size_];
    if ((box.mail.*list).empty()) box.has_mail.notify_one();
    (box.mail.*list).push_back(choice);
  }
}

}  // namespace sailfin
