#include "cache/page_pool.h"

#include "core/error.h"

namespace sailfin {

PagePool::PagePool(int capacity) : holders_(capacity), rings_(capacity + kRings) {
  free_.reserve(capacity);
  for (PageId anchor = capacity; anchor < capacity + kRings; ++anchor) {
    rings_[anchor] = {.older = anchor, .newer = anchor};
  }
}

void PagePool::extend_to(int page_count) {
  if (page_count <= page_count_) return;
  for (PageId page = page_count - 1; page >= page_count_; --page) free_.push_back(page);
  page_count_ = page_count;
}

PageId PagePool::allocate() {
  if (free_.empty()) fail("none of the {} pages of the KV cache is free", page_count());
  const PageId page = free_.back();
  free_.pop_back();
  holders_[page] = 1;
  return page;
}

void PagePool::share(PageId page) {
  if (holders_[page]++ == 0) leave_ring(page);
}

void PagePool::release(PageId page, Worth worth) {
  if (--holders_[page] > 0) return;
  if (worth == Worth::kNothing) {
    free_.push_back(page);
  } else {
    join_ring(page, worth);
  }
}

PageId PagePool::victim() const {
  return expendable_ > 0 ? oldest(Worth::kExpendable) : least_valued();
}

PageId PagePool::least_valued() const {
  const PageId plain = oldest(Worth::kPlain);
  const PageId favoured = oldest(Worth::kFavoured);
  if (plain == anchor(Worth::kPlain)) return favoured;
  if (favoured == anchor(Worth::kFavoured)) return plain;
  const auto age_of = [&](PageId page) { return now_ - rings_[page].time; };
  return age_of(favoured) > kFavour * age_of(plain) ? favoured : plain;
}

void PagePool::join_ring(PageId page, Worth worth) {
  const PageId newest = rings_[anchor(worth)].older;
  rings_[page] = {.older = newest, .newer = anchor(worth), .worth = worth, .time = now_++};
  rings_[newest].newer = page;
  rings_[anchor(worth)].older = page;
  ++cached_;
  if (worth == Worth::kExpendable) ++expendable_;
}

void PagePool::leave_ring(PageId page) {
  const Member& member = rings_[page];
  rings_[member.older].newer = member.newer;
  rings_[member.newer].older = member.older;
  --cached_;
  if (member.worth == Worth::kExpendable) --expendable_;
}

}  // namespace sailfin
