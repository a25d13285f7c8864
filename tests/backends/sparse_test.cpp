#include "backends/sparse_test.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "core/error.h"

namespace sailfin::harness {

int blocks_seen(const SparseShape& sparse, int position) {
  return position / sparse.block_size + 1;
}

bool is_forced(const SparseShape& sparse, int position, int block) {
  return block < sparse.first_blocks ||
         block >= blocks_seen(sparse, position) - sparse.local_blocks;
}

Selection random_selection(Random& random, const AttentionShape& shape,
                           std::span<const Chunk> chunks, float discord) {
  const SparseShape& sparse = shape.sparse;
  Selection selection;
  for (const auto& [sequence, begin, end, below, above, shared] : chunks) {
    const HostMatrix tastes =
        random.matrix(shape.kv_heads, blocks_seen(sparse, end - 1), DType::kFloat32);
    for (int position = begin; position < end; ++position) {
      for (int head = 0; head < shape.kv_heads; ++head) {
        std::vector<float> scores(blocks_seen(sparse, position));
        for (int block = 0; block < std::ssize(scores); ++block) {
          scores[block] = is_forced(sparse, position, block)
                              ? std::numeric_limits<float>::infinity()
                              : tastes.row(head)[block] + random.uniform(-discord, discord);
        }
        std::vector<std::int32_t> blocks(scores.size());
        std::iota(blocks.begin(), blocks.end(), 0);
        std::ranges::stable_sort(blocks, std::greater(), [&](int block) { return scores[block]; });
        blocks.resize(std::min<std::size_t>(blocks.size(), sparse.blocks));
        std::ranges::sort(blocks);
        blocks.resize(sparse.blocks, kNoBlock);
        selection.insert(selection.end(), blocks.begin(), blocks.end());
      }
    }
  }
  return selection;
}

void SparseTest::TearDown() {
  OpTest::TearDown();
  if (refusals_.empty()) return;
  if (!has_run_) GTEST_SKIP() << refusals_;
  fmt::print("Skipped in part:\n{}", refusals_);
}

std::optional<PagedCache> SparseTest::cache_for(const AttentionShape& shape,
                                                std::span<const Chunk> chunks,
                                                std::optional<Fp8Scales> fp8) {
  try {
    bench().planner().check_support(bench().type(), shape);
    if (fp8) bench().planner().check_support(DType::kFloat8, shape);
  } catch (const Error& error) {
    const bool is_real =
        shape.sparse == kRealSparsity && shape.head_dim == 128 && shape.page_size == 128;
    if (is_real || bench().takes_any_shape()) throw;
    const std::string refusal = fmt::format("  {}\n", error.what());
    if (refusals_.find(refusal) == std::string::npos) refusals_ += refusal;
    return std::nullopt;
  }
  has_run_ = true;
  return PagedCache(bench(), random(), shape, bounds_of(chunks), fp8);
}

StepLimits SparseTest::limits_for(std::span<const Chunk> chunks, int padding_rows) {
  return {count_rows(chunks) + padding_rows, static_cast<int>(chunks.size()) + padding_rows};
}

std::string SparseTest::describe(const AttentionShape& shape, std::span<const Chunk> chunks) {
  const SparseShape& sparse = shape.sparse;
  return fmt::format(
      "{}/{} heads of {}, pages of {}, {} blocks of {} with {} first and {} local, {} sequences, "
      "the first from {} to {}",
      shape.query_heads, shape.kv_heads, shape.head_dim, shape.page_size, sparse.blocks,
      sparse.block_size, sparse.first_blocks, sparse.local_blocks, chunks.size(), chunks[0].begin,
      chunks[0].end);
}

}  // namespace sailfin::harness
