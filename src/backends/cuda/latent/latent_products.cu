// The products with the weights that expand a latent (head_product.cuh), and the RoPE beside them.

#include <algorithm>

#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/latent/head_product.cuh"
#include "backends/cuda/latent/rope_pairs.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kRopeVectors = kLatentRope / kVectorSize;
constexpr int kResidentBlocks = 4;

__device__ const LatentHeader& header_of(const LatentParams& params) {
  return *reinterpret_cast<const LatentHeader*>(params.args.plan);
}

__device__ uint4* vectors_at(const Matrix& matrix, std::int64_t row, int column) {
  return static_cast<uint4*>(matrix.data) + (row * matrix.columns + column) / kVectorSize;
}

/// From one matrix with a row for each token to another.
class AbsorbedRows {
 public:
  struct Row {
    const uint4* source;
    /// Null for padding.
    uint4* target;
  };

  __device__ AbsorbedRows(const LatentParams& params, const Matrix& source, int source_column,
                          const Matrix& target, int target_column)
      : first_row(header_of(params).first_row),
        end_row(header_of(params).end_row),
        slots_(params.args.step.cache_slots),
        source_(source),
        target_(target),
        source_column_(source_column),
        target_column_(target_column) {}

  __device__ Row row(int index) const {
    const bool is_real = index < end_row && slots_[index] != kNoCacheSlot;
    return {vectors_at(source_, min(index, end_row - 1), source_column_),
            is_real ? vectors_at(target_, index, target_column_) : nullptr};
  }
  static __device__ uint4 load(const Row& row, int vector) { return row.source[vector]; }
  static __device__ uint4 terms_of(const uint4& loaded, int /*vector*/) { return loaded; }
  static __device__ void store(const Row& row, int vector, const uint4& values) {
    if (row.target != nullptr) row.target[vector] = values;
  }

  const int first_row;
  const int end_row;

 private:
  const std::int32_t* slots_;
  const Matrix& source_;
  const Matrix& target_;
  int source_column_;
  int target_column_;
};

// Their tiles are small, so that a few heads still keep many SMs loading.
struct AbsorbQueries : AbsorbedRows {
  static constexpr HeadTiling kTiling = {.depth = kExpandedHead,
                                         .outputs = kSplitHead,
                                         .is_transposed = false,
                                         .block_columns = 128,
                                         .warp_columns = 32,
                                         .warp_rows = 16,
                                         .ahead = 4};

  __device__ AbsorbQueries(const LatentParams& params, int head)
      : AbsorbedRows(params, params.args.queries, head * kExpandedKey, params.absorbed,
                     head * kSplitHead) {}
  static __device__ const void* weights(const LatentParams& params) { return params.key_weights; }
};

struct ProjectOutputs : AbsorbedRows {
  static constexpr HeadTiling kTiling = {.depth = kSplitHead,
                                         .outputs = kExpandedHead,
                                         .is_transposed = false,
                                         .block_columns = 32,
                                         .warp_columns = 32,
                                         .warp_rows = 16,
                                         .ahead = 8};

  __device__ ProjectOutputs(const LatentParams& params, int head)
      : AbsorbedRows(params, params.absorbed, head * kSplitHead, params.args.output,
                     head * kExpandedHead) {}
  static __device__ const void* weights(const LatentParams& params) { return params.value_weights; }
};

/// Finds the keys of the prefills' pages, which count end to end. It takes them in rising order.
class PackedKeys {
 public:
  __device__ explicit PackedKeys(const LatentParams& params) : args_(params.args) {
    const PlanHeader& header = header_of(params).expanded;
    prefill_ = reinterpret_cast<const PrefillPages*>(reinterpret_cast<const std::byte*>(&header) +
                                                     header.prefill_pages.offset);
    const int count = header.prefill_pages.count;
    count_ = count > 0 ? prefill_[count - 1].end_packed * args_.shape.page_size : 0;
    heads_ = params.heads;
  }

  __device__ int count() const { return count_; }

  /// The octet that has `key` in a plane of the cache.
  template <typename Layout>
  __device__ const std::byte* cached(const void* plane, int key) {
    const int packed = page_index(args_.shape, key);
    while (packed >= prefill_->end_packed) ++prefill_;
    const int page = args_.step.pages[prefill_->end_page - (prefill_->end_packed - packed)];
    return static_cast<const std::byte*>(plane) + Layout::locate(args_.shape, page, 0, key & -8);
  }

  /// The same for a head in an expanded plane.
  template <typename Layout>
  __device__ std::byte* expanded(void* plane, int head, int key) const {
    return static_cast<std::byte*>(plane) +
           Layout::locate(args_.shape, page_index(args_.shape, key) * heads_ + head, 0, key & -8);
  }

 private:
  const LatentAttentionArgs& args_;
  const PrefillPages* prefill_;
  int count_;
  int heads_;
};

/// One 16-byte vector of the 16-bit form of a token, by way of what the cache holds.
template <typename T, int kDim, bool kIsFp8>
struct CachedVectors {
  using Layout = HeadLayout<kDim, kIsFp8>;

  static __device__ uint4 load(const std::byte* octet, unsigned token, unsigned vector) {
    return *reinterpret_cast<const uint4*>(octet +
                                           Layout::offset(token, vector % Layout::kTokenVectors));
  }
  static __device__ uint4 widen(const uint4& loaded, unsigned vector) {
    if constexpr (kIsFp8) {
      return values_of_widened<T>(
          widen_vector<T>(loaded, vector / Layout::kTokenVectors, kDim == kLatentRope));
    } else {
      return loaded;
    }
  }
};

/// Unwritten slots give garbage, which the prefill kernel never takes in.
template <typename T, bool kIsFp8, bool kMakesKeys>
class ExpandLatents {
  using Source = CachedVectors<T, kSplitHead, kIsFp8>;
  using Target = HeadLayout<kMakesKeys ? kExpandedKey : kExpandedHead>;

 public:
  static constexpr HeadTiling kTiling = {.depth = kSplitHead,
                                         .outputs = kExpandedHead,
                                         .is_transposed = kMakesKeys,
                                         .block_columns = kExpandedHead,
                                         .warp_columns = kExpandedHead,
                                         .warp_rows = 32,
                                         .ahead = 2};
  /// Both are octets.
  struct Row {
    const std::byte* source;
    std::byte* target;
  };

  __device__ ExpandLatents(const LatentParams& params, int head)
      : params_(params), keys_(params), head_(head) {
    end_row = keys_.count();
  }
  static __device__ const void* weights(const LatentParams& params) {
    return kMakesKeys ? params.key_weights : params.value_weights;
  }

  __device__ Row row(int key) {
    void* plane = kMakesKeys ? params_.expanded.keys : params_.expanded.values;
    return {keys_.cached<typename Source::Layout>(params_.args.cache.values, min(key, end_row - 1)),
            key < end_row ? keys_.expanded<Target>(plane, head_, key) : nullptr};
  }
  static __device__ uint4 load(const Row& row, int vector) {
    return Source::load(row.source, token(), vector);
  }
  static __device__ uint4 terms_of(const uint4& loaded, int vector) {
    return Source::widen(loaded, vector);
  }
  static __device__ void store(const Row& row, int vector, const uint4& values) {
    if (row.target == nullptr) return;
    *reinterpret_cast<uint4*>(row.target + Target::offset(token(), vector)) = values;
  }

  int first_row = 0;
  int end_row;

 private:
  static __device__ unsigned token() { return threadIdx.x % kWarpSize / 4; }

  const LatentParams& params_;
  PackedKeys keys_;
  int head_;
};

/// For `blocks` blocks, of which this is number `block`. A thread takes one vector at a time.
template <typename T, bool kIsInPlace>
__device__ __forceinline__ void rotate_queries(const LatentParams& params, int block, int blocks) {
  const LatentAttentionArgs& args = params.args;
  const int first_row = kIsInPlace ? 0 : header_of(params).first_row;
  const int end_row = kIsInPlace ? args.step.rows : header_of(params).end_row;
  const int vector = threadIdx.x % kRopeVectors;
  constexpr int kBlockQueries = kProductThreads / kRopeVectors;
  for (int query = first_row * params.heads + block * kBlockQueries + threadIdx.x / kRopeVectors;
       query < end_row * params.heads; query += blocks * kBlockQueries) {
    const int row = query / params.heads;
    const int head = params.first_head + query % params.heads;
    if (args.step.cache_slots[row] == kNoCacheSlot) continue;
    const PairAngles angles(args.rotations, args.step.positions[row], vector);
    uint4* source = vectors_at(args.queries, row, head * kExpandedKey + kExpandedHead);
    uint4* target = kIsInPlace ? source
                               : vectors_at(params.absorbed, row,
                                            params.heads * kSplitHead + head * kLatentRope);
    wait_for_predecessor();
    target[vector] = pack<T>(angles.turn(unpack<T>(source[vector])));
  }
}

template <typename T, typename Job>
__global__ void __launch_bounds__(kProductThreads)
    multiply_heads(const __grid_constant__ LatentParams params) {
  extern __shared__ __align__(128) std::byte head_weights[];
  release_successor();
  if constexpr (std::is_same_v<Job, AbsorbQueries>) {
    constexpr int kHeadTiles = Job::kTiling.head_tiles();
    const int first = kHeadTiles * params.heads * params.splits;
    if (blockIdx.x >= first)
      return rotate_queries<T, false>(params, blockIdx.x - first, gridDim.x - first);
  }
  HeadProduct<T, Job>(params, shared_address(head_weights)).run();
}

/// Ends each expanded key with the RoPE key, and rotates the queries.
template <typename T, bool kIsFp8>
__global__ void __launch_bounds__(kProductThreads)
    expand_rope(const __grid_constant__ LatentParams params) {
  using Source = CachedVectors<T, kLatentRope, kIsFp8>;
  using Target = HeadLayout<kExpandedKey>;
  constexpr int kBlockKeys = kProductThreads / kRopeVectors;
  release_successor();
  PackedKeys keys(params);
  const int vector = threadIdx.x % kRopeVectors;
  wait_for_predecessor();
  for (int key = blockIdx.x * kBlockKeys + threadIdx.x / kRopeVectors; key < keys.count();
       key += gridDim.x * kBlockKeys) {
    const std::byte* octet = keys.cached<typename Source::Layout>(params.args.cache.keys, key);
    const uint4 values = Source::widen(Source::load(octet, key % 8, vector), vector);
    const int offset = Target::offset(key % 8, kExpandedHead / kVectorSize + vector);
    for (int head = 0; head < params.heads; ++head) {
      *reinterpret_cast<uint4*>(keys.expanded<Target>(params.expanded.keys, head, key) + offset) =
          values;
    }
  }
  rotate_queries<T, true>(params, blockIdx.x, gridDim.x);
}

/// At most `resident` blocks for each SM share the rows, and `more` follow them.
template <typename T, typename Job>
void launch_product(const Queue& queue, LatentParams params, std::int64_t rows, int resident,
                    int more = 0) {
  constexpr HeadTiling kTiling = Job::kTiling;
  const int tiles = params.heads * kTiling.head_tiles();
  params.splits = static_cast<int>(
      std::min<std::int64_t>(ceil_div(rows, kTiling.block_rows()),
                             std::max(resident * queue.gpu.multiprocessors / tiles, 1)));
  launch(queue, multiply_heads<T, Job>,
         {static_cast<unsigned>(tiles * params.splits + more), kProductThreads,
          kTiling.shared_bytes()},
         params);
}

}  // namespace

void launch_absorb_queries(const Queue& queue, const LatentParams& params) {
  const int rows = params.args.step.rows;
  const int rotating = std::min(ceil_div(rows * params.heads, kProductThreads / kRopeVectors),
                                kResidentBlocks * queue.gpu.multiprocessors);
  with_element(params.args.queries.type, [&]<typename T>() {
    launch_product<T, AbsorbQueries>(queue, params, rows, kResidentBlocks, rotating);
  });
}

void launch_project_outputs(const Queue& queue, const LatentParams& params) {
  with_element(params.args.queries.type, [&]<typename T>() {
    launch_product<T, ProjectOutputs>(queue, params, params.args.step.rows, kResidentBlocks);
  });
}

void launch_expand_latents(const Queue& queue, const LatentParams& params) {
  const std::int64_t keys = params.args.step.prefill_keys;
  const unsigned blocks = kResidentBlocks * queue.gpu.multiprocessors;
  const auto expand = [&]<typename T, bool kIsFp8>() {
    launch(queue, expand_rope<T, kIsFp8>, {blocks, kProductThreads}, params);
    launch_product<T, ExpandLatents<T, kIsFp8, true>>(queue, params, keys, 1);
    launch_product<T, ExpandLatents<T, kIsFp8, false>>(queue, params, keys, 1);
  };
  with_element(params.args.queries.type, [&]<typename T>() {
    if (params.args.cache.type == DType::kFloat8) {
      expand.template operator()<T, true>();
    } else {
      expand.template operator()<T, false>();
    }
  });
}

}  // namespace sailfin::cuda
