#include "cache/page_pool.h"

#include <numeric>

#include "core/error.h"

namespace sailfin {

PagePool::PagePool(int page_count)
    : holders_(page_count), free_(page_count), ring_(page_count + 1) {
  std::iota(free_.rbegin(), free_.rend(), 0);
  ring_[anchor()] = {.older = anchor(), .newer = anchor()};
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

void PagePool::release(PageId page, bool is_worth_keeping) {
  if (--holders_[page] > 0) return;
  if (is_worth_keeping) {
    join_ring(page);
  } else {
    free_.push_back(page);
  }
}

void PagePool::join_ring(PageId page) {
  const PageId newest = ring_[anchor()].older;
  ring_[page] = {.older = newest, .newer = anchor()};
  ring_[newest].newer = page;
  ring_[anchor()].older = page;
  ++cached_;
}

void PagePool::leave_ring(PageId page) {
  const auto [older, newer] = ring_[page];
  ring_[older].newer = newer;
  ring_[newer].older = older;
  --cached_;
}

}  // namespace sailfin
