#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "core/error.h"
#include "core/math.h"
#include "ops/step.h"

namespace sailfin::cpu {

/// A plan is only the list of a step's spans. The ops divide the work as they run.
template <typename Span>
class SpanList {
 public:
  static std::size_t bytes(const StepLimits& limits) {
    return round_up(sizeof(Header) + limits.sequences * sizeof(Span), alignof(Header));
  }

  static void write(std::span<const Span> spans, std::span<std::byte> plan) {
    const Header header = {spans.size()};
    if (plan.size() < sizeof(header) + spans.size_bytes()) {
      fail("a plan of {} bytes cannot hold {} sequences", plan.size(), spans.size());
    }
    std::memcpy(plan.data(), &header, sizeof(header));
    std::ranges::copy(std::as_bytes(spans), plan.data() + sizeof(header));
  }

  static std::span<const Span> read(const std::byte* plan) {
    Header header;
    std::memcpy(&header, plan, sizeof(header));
    return {reinterpret_cast<const Span*>(plan + sizeof(header)), header.spans};
  }

 private:
  struct alignas(16) Header {
    std::size_t spans = 0;
  };
};

}  // namespace sailfin::cpu
