#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/ops.h"

namespace sailfin::bench {

/// A step of Gated DeltaNet layers. Prefills start from nothing. Decodes go on from states whose
/// logs are each as full as in one step of a long reply, so the passes average over those.
class RecurrentBatch {
 public:
  /// Of `step`, only the scalars count.
  RecurrentBatch(Device& device, const Context& context, const DeltaNetShape& shape,
                 std::span<const SequenceSpan> spans, const Step& step);

  /// Can run any number of times.
  const DeltaNetArgs& args(int pass) const { return layers_[pass % layers_.size()]; }
  /// The mean of what a pass must move. A decode writes its matrices only when its log is full.
  double bytes() const { return bytes_; }

 private:
  std::byte* allocate(std::size_t bytes);
  template <typename T>
  const T* upload(const std::vector<T>& values);
  Matrix random_rows(std::int64_t rows, std::int64_t columns);
  /// Plans step `index` of the decodes. With `spares_source`, it leaves their states as they are.
  void plan(DeltaNetArgs& args, int index, bool spares_source);

  Device& device_;
  Stream& stream_;
  std::span<const SequenceSpan> spans_;
  std::vector<Buffer> buffers_;
  std::vector<DeltaNetArgs> layers_;
  double bytes_ = 0;
};

}  // namespace sailfin::bench
