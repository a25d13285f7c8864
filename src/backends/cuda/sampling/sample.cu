// A team of blocks samples one row, by the rules of SampleRow, without sorting. Each block scans a
// part of the row.
//
// A draw under top_p needs no cut: if the winner among more tokens lies in the nucleus, it is the
// nucleus's winner too. If not, the draw is repeated among the tokens that are likelier than it.
//
// top_k, and top_p for processed logits, need the point at which a running sum over the tokens,
// likeliest first, reaches a goal. A token's distance below the best logit is taken as a 30-bit
// integer, and three histograms of 10 bits each narrow that point down. Masses are integers too, so
// no result depends on the order of the additions, nor on the size of the team.

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/sampling/logprobs.cuh"
#include "backends/cuda/sampling/row_scan.cuh"
#include "backends/cuda/sampling/sampling.h"
#include "backends/cuda/sampling/team.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kDigitBits = 10;
constexpr int kDistanceBits = 3 * kDigitBits;
constexpr std::uint32_t kFarthest = (1U << kDistanceBits) - 1;
static_assert(1 << kDigitBits == kSamplerThreads, "one thread for each bin");

struct SampleParams {
  SampleArgs args;
  /// Without `leaders`, no kernel has found them.
  SampleScratch scratch;
};

__device__ __forceinline__ bool has_top_k(const SampleRow& settings, const LogitRow& row) {
  return settings.top_k > 0 && settings.top_k < row.size;
}

/// The tokens that may still be drawn.
class Candidates {
 public:
  __device__ Candidates(Team& team, const LogitRow& row, float largest, const SampleRow& settings)
      : team_(team),
        row_(row),
        largest_(largest),
        coldness_(fminf(1 / settings.temperature, 3e38F)),
        lowest_score_(fmaxf(logf(settings.min_p), -kHopelessGap)) {}

  /// Must precede the cuts: spreads the distances over the logits that there are.
  __device__ void measure() {
    float widest = 1e-25F;
    for_each([&](int, float logit) { widest = fmaxf(widest, largest_ - logit); });
    distance_scale_ = kFarthest / value_of(team_.best(rank(widest, 0)));
  }

  __device__ void keep_likeliest(int count) {
    cut([](float) { return 1U; }, [count](unsigned long long) { return count; });
  }

  __device__ void keep_mass(float share) {
    cut([this](float logit) { return mass(logit); },
        [share](unsigned long long total) { return share_of(total, share); });
  }

  /// Among those that keep_mass(`share`) would leave.
  __device__ int draw(std::uint64_t key, float share) const {
    float rejected = -INFINITY;
#pragma unroll 1
    while (true) {
      const int token = draw_above(key, rejected);
      const float own = row_.logits[token];
      if (share >= 1 || own == largest_) return token;
      unsigned long long total = 0;
      unsigned long long likelier = 0;
      for_each([&](int, float logit) {
        total += mass(logit);
        likelier += logit > own ? mass(logit) : 0;
      });
      likelier = team_.sum(likelier);
      if (likelier < share_of(team_.sum(total), share)) return token;
      rejected = own;
    }
  }

  /// Writes the processed logits, of which `processed` may hold the row's own.
  __device__ void process(const SampleRow& settings, float origin, float* processed) const {
    // A hopeless token was no candidate, but still has its chance unless a filter removes it.
    float lowest_logit = INFINITY;
    if (settings.top_p >= 1 && farthest_ == kFarthest) {
      lowest_logit =
          has_top_k(settings, row_) ? value_of(bar_of_likeliest(row_, settings.top_k)) : -INFINITY;
    }
    const float lowest_score = logf(settings.min_p);
    team_.sync();
    team_.part_of(row_).for_each([&](int token, float logit) {
      const bool stays = has(logit) || (logit >= lowest_logit && score(logit) >= lowest_score);
      processed[token] = stays ? (logit - origin) / settings.temperature : -INFINITY;
    });
  }

 private:
  /// At least the noise of gumbel_noise(), with room for the error of the fast logarithm.
  static __device__ float most_noise(float uniform) { return 1e-3F - __logf(uniform); }

  static __device__ unsigned long long share_of(unsigned long long total, float share) {
    return static_cast<unsigned long long>(ceil(static_cast<double>(total) * share));
  }

  __device__ float score(float logit) const { return (logit - largest_) * coldness_; }
  __device__ std::uint32_t mass(float logit) const {
    return __float2uint_rn(__expf(score(logit)) * 0x1p31F);
  }
  __device__ std::uint32_t distance(float logit) const {
    return min(__float2uint_rz((largest_ - logit) * distance_scale_), kFarthest);
  }

  __device__ bool has(float logit) const {
    return score(logit) >= lowest_score_ && distance(logit) <= farthest_;
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
    team_.part_of(row_).for_each([&](int token, float logit) {
      if (has(logit)) visit(token, logit);
    });
  }

  __device__ __forceinline__ int draw_above(std::uint64_t key, float rejected) const {
    Ranked best = 0;
    // Nearly all tokens fall short of the warp's best so far, and a bound on their noise shows it.
    float bar = -INFINITY;
    for_each([&](int token, float logit) {
      if (logit <= rejected) return;
      const unsigned lanes = __activemask();
      const bool may_lead = score(logit) + most_noise(gumbel_uniform(key, token)) >= bar;
      if (!__any_sync(lanes, may_lead)) return;
      best = max(best, rank(score(logit) + gumbel_noise(key, token), token));
      const Ranked leading = __reduce_max_sync(lanes, static_cast<unsigned>(best >> 32));
      bar = fmaxf(bar, value_of(leading << 32));
    });
    return token_of(team_.best(best));
  }

  /// Drops the tokens beyond the distance at which the weights add up to goal(their total).
  template <typename Weigh, typename Goal>
  __device__ __forceinline__ void cut(const Weigh& weigh, const Goal& goal) {
    __shared__ std::uint32_t found_digit;
    __shared__ unsigned long long found_before;
    std::uint32_t prefix = 0;
    unsigned long long missing = 0;
#pragma unroll 1
    for (int shift = kDistanceBits - kDigitBits; shift >= 0; shift -= kDigitBits) {
      // Shared memory has no fast 64-bit addition, so carries are counted apart.
      auto* const bins = reinterpret_cast<uint2*>(team_.next_board());
      bins[threadIdx.x] = {};
      __syncthreads();
      for_each([&](int, float logit) {
        const std::uint32_t leading = distance(logit) >> shift;
        if (leading >> kDigitBits != prefix) return;
        const std::uint32_t weight = weigh(logit);
        uint2& bin = bins[leading % kSamplerThreads];
        if (atomicAdd(&bin.x, weight) > ~weight) atomicAdd(&bin.y, 1);
      });
      const unsigned long long own = team_.sum_of_boards();
      if (missing == 0) {
        const unsigned long long total = sum_in_block(own);
        missing = max(static_cast<unsigned long long>(goal(total)), 1ULL);
        if (missing > total) return;
      }
      const unsigned long long through = running_sum_in_block(own);
      if (through >= missing && through - own < missing) {
        found_digit = threadIdx.x;
        found_before = through - own;
      }
      __syncthreads();
      prefix = prefix << kDigitBits | found_digit;
      missing -= found_before;
    }
    farthest_ = prefix;
  }

  Team& team_;
  LogitRow row_;
  float largest_;
  float coldness_;
  float lowest_score_;
  float distance_scale_ = 0;
  std::uint32_t farthest_ = kFarthest;
};

/// Unless `processed` is null, a temperature other than 0 fills it.
__device__ __forceinline__ int choose(Team& team, const LogitRow& row, const SampleRow& settings,
                                      int position, const Ranked* leaders, LogprobsMode mode,
                                      float* processed) {
  const Ranked best = leaders == nullptr ? team.best(own_best(team.part_of(row)))
                                         : best_in_block(leaders[threadIdx.x % kLeaders]);
  if (!isfinite(value_of(best))) return kNoToken;
  if (settings.temperature == 0) return token_of(best);
  Candidates candidates(team, row, value_of(best), settings);
  const bool cuts_mass = settings.top_p < 1 && processed != nullptr;
  if (has_top_k(settings, row) || cuts_mass) candidates.measure();
  if (has_top_k(settings, row)) candidates.keep_likeliest(settings.top_k);
  const int token = candidates.draw(draw_key(settings.seed, position), settings.top_p);
  if (cuts_mass) candidates.keep_mass(settings.top_p);
  if (processed != nullptr) candidates.process(settings, mode.origin(value_of(best)), processed);
  return token;
}

/// A row of SampleArgs::masks, or none.
class Mask {
 public:
  __device__ Mask(const SampleArgs& args, int index)
      : words_(index < 0 ? nullptr : args.masks + index * ceil_div(args.logits.columns, kBits)) {}

  __device__ bool exists() const { return words_ != nullptr; }
  __device__ float apply(unsigned token, float logit) const {
    return !exists() || (__ldg(words_ + token / kBits) >> token % kBits & 1) != 0 ? logit
                                                                                  : -INFINITY;
  }

 private:
  static constexpr unsigned kBits = 32;
  const std::uint32_t* words_;
};

/// Writes the row with its biases, mask and penalties to `adjusted`.
__device__ __forceinline__ void adjust(const Team& team, const LogitRow& row,
                                       const SampleRow& settings, const SampleArgs& args,
                                       int position, float* adjusted) {
  const Mask mask(args, settings.mask);
  const std::uint32_t* counts = args.token_counts + settings.slot * args.logits.columns;
  const auto penalized = [&](int token, float logit) {
    logit = mask.apply(token, logit);
    if (!settings.has_penalties()) return logit;
    std::uint32_t count = counts[token];
#pragma unroll 1
    for (int i = 0; i < settings.drafts; ++i)
      count += args.tokens[settings.row - i] == token ? 1 : 0;
    return penalize(logit, count, settings);
  };
  const LogitRow part = team.part_of(row);
  part.for_each([&](int token, float logit) { adjusted[token] = penalized(token, logit); });
  __syncthreads();
  for (int i = threadIdx.x; i < settings.bias_count; i += kSamplerThreads) {
    const LogitBias bias = args.biases[settings.first_bias + i];
    if (bias.token < part.first || bias.token >= part.size) continue;
    adjusted[bias.token] = penalized(bias.token, row.logits[bias.token] + bias.at(position));
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kSamplerThreads) find_leaders(const SampleParams params) {
  release_successor();
  const Matrix& logits = params.args.logits;
  const int length = ceil_div(logits.columns, kLeaders);
  const int first = blockIdx.x * length;
  const LogitRow part = {static_cast<const float*>(logits.data) + blockIdx.y * logits.columns,
                         min(first + length, static_cast<int>(logits.columns)), first};
  wait_for_predecessor();
  // A step without masks need not wait for its row's settings.
  const Mask mask(params.args,
                  params.args.masks == nullptr ? -1 : params.args.rows[blockIdx.y].mask);
  Ranked best = 0;
  part.for_each(
      [&](int token, float logit) { best = max(best, rank(mask.apply(token, logit), token)); });
  best = best_in_block(best);
  if (threadIdx.x == 0) params.scratch.leaders[blockIdx.y * kLeaders + blockIdx.x] = best;
}

/// The processed mode is compiled apart, so that it costs the others no registers.
template <bool kIsProcessed>
__global__ void __launch_bounds__(kSamplerThreads) sample(const SampleParams params) {
  const SampleArgs& args = params.args;
  release_successor();
  wait_for_predecessor();
  const unsigned index = blockIdx.y;
  const SampleRow settings = args.rows[index];
  const std::int64_t size = args.logits.columns;
  const LogitRow row = {static_cast<const float*>(args.logits.data) + index * size,
                        static_cast<int>(size)};
  int token = settings.scored_token;
  const bool reports_processed = kIsProcessed && settings.top_logprobs >= 0;
  const bool chooses = token < 0 || reports_processed;
  const Ranked* const leaders = params.scratch.leaders == nullptr
                                    ? nullptr
                                    : params.scratch.leaders + std::size_t{index} * kLeaders;
  // The leaders have seen the mask, and a greedy row reads nothing else.
  const bool leaders_suffice = leaders != nullptr && settings.temperature == 0 &&
                               !reports_processed && !settings.has_penalties() &&
                               settings.bias_count == 0;
  Team team(chooses && !leaders_suffice ? gridDim.x : 1);
  if (!team.has_this_block()) return;
  LogitRow reported = row;
  if (chooses) {
    float* const adjusted = params.scratch.adjusted + index * size;
    const int position = args.positions[settings.row] + 1;
    LogitRow source = row;
    if (!leaders_suffice &&
        (settings.has_penalties() || settings.bias_count > 0 || settings.mask >= 0)) {
      adjust(team, row, settings, args, position, adjusted);
      source.logits = adjusted;
    }
    const int drawn =
        choose(team, source, settings, position, source.logits == row.logits ? leaders : nullptr,
               args.logprobs_mode, reports_processed ? adjusted : nullptr);
    if (token < 0 || drawn == kNoToken) token = drawn;
    if (reports_processed) reported.logits = settings.temperature == 0 ? source.logits : adjusted;
  } else if (!isfinite(value_of(best_in_block(own_best(row))))) {
    token = kNoToken;
  }
  team.sync();
  if (blockIdx.x != 0) return;
  SampleResult& result = args.results[index];
  if (threadIdx.x == 0) result.chosen.token = args.drawn[index] = token;
  if (token != kNoToken && settings.top_logprobs >= 0) {
    report_logprobs(reported, args.logprobs_mode, token, result.chosen.logprob,
                    {args.alternatives + settings.first_alternative, settings.top_logprobs});
  }
}

/// The largest with which all rows are sampled at once.
unsigned team_blocks_for(const Gpu& gpu, int rows) {
  int blocks = gpu.has.clusters ? kMaxClusterBlocks : 1;
  while (blocks > 1 && gpu.resident_clusters(blocks) < rows) --blocks;
  return blocks;
}

}  // namespace

void launch_sample(const Queue& queue, const SampleArgs& args, const SampleScratch& scratch) {
  const unsigned rows = args.logits.rows;
  if (rows == 0) return;
  SampleParams params = {args, scratch};
  if (rows <= kMostSharedRows) {
    launch(queue, find_leaders, {.blocks = kLeaders, .threads = kSamplerThreads, .layers = rows},
           params);
  } else {
    params.scratch.leaders = nullptr;
  }
  const unsigned team = team_blocks_for(queue.gpu, static_cast<int>(rows));
  launch(queue, args.logprobs_mode.is_processed ? sample<true> : sample<false>,
         {.blocks = team, .threads = kSamplerThreads, .cluster_blocks = team, .layers = rows},
         params);
}

}  // namespace sailfin::cuda
