#include "layer_bench.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>

#include "core/error.h"
#include "raw_kernels.h"
#include "recurrent_batch.h"
#include "routed_batch.h"

namespace sailfin::bench {
namespace {

constexpr DType kType = DType::kBFloat16;
constexpr std::size_t kPoolBytes = std::size_t{8} << 30;
/// Weights of one shape are copied until they make up this much.
constexpr double kRotatedBytes = 512 << 20;
/// Gives values a variance of one.
const float kUnitBound = std::sqrt(3.0F);

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Summed over the rows, each of which takes its own block.
double count_read_keys(const SparseShape& sparse, const SequenceSpan& span) {
  double keys = 0;
  for (int at = span.least_position(); at < span.context_length - span.slack; ++at) {
    const int dropped = sparse.blocks > 0 ? at / sparse.block_size + 1 - sparse.blocks : 0;
    keys += at + 1 - std::max(dropped, 0) * sparse.block_size;
  }
  return keys;
}

}  // namespace

/// The buffers and the step of one workload.
class LayerBench::Run {
 public:
  Run(LayerBench& bench, Device& tuned, const Workload& workload)
      : bench_(bench),
        ops_(bench.device_.ops()),
        shape_(workload.shape),
        format_(workload.weights),
        cache_type_(workload.cache_type),
        spans_(workload.sequences) {
    step_.decode_rows = workload.decode_rows;
    step_.shares_keys = workload.shared > 0 && workload.shares_keys;
    lay_out_step(workload);
    const AttentionShape& attention = shape_.attention;
    const StepLimits limits = {step_.rows, static_cast<int>(spans_.size())};
    const Planner& planner = tuned.planner();
    // Packed attention takes heads that the cache does not.
    const bool uses_cache = !workload.ops.front().starts_with("packed");
    if (uses_cache) planner.check_support(kType, attention);
    const int index_heads = attention.is_sparse() ? attention.kv_heads + 1 : 0;
    const auto [rope_dim, key_dim, value_dim] = attention.latent;
    const int qkv_width =
        attention.is_latent()
            ? attention.query_heads * ((key_dim > 0 ? key_dim : attention.head_dim) + rope_dim)
            : ((shape_.is_gated ? 2 : 1) * attention.query_heads + 2 * attention.kv_heads +
               index_heads) *
                  attention.head_dim;
    const int mlp_width = has_experts() ? shape_.experts : 2 * shape_.intermediate;
    WorkspaceNeeds needs = {
        limits, {attention}, std::max({shape_.hidden, qkv_width, mlp_width}), shape_.vocab};
    if (!uses_cache) needs.attention.clear();
    if (has_experts()) {
      needs.moe = {{shape_.experts}, shape_.top_k, shape_.hidden, shape_.intermediate};
    }
    const bool is_recurrent = std::ranges::count(workload.ops, "delta_net") > 0;
    if (is_recurrent) needs.delta_nets = {shape_.delta_net};
    needs.max_length = std::ranges::max(spans_, {}, &SequenceSpan::context_length).context_length;
    needs.has_fp8_cache = workload.cache_type == DType::kFloat8;
    workspace_ = tuned.ops().create_workspace(needs);
    context_ = {bench.stream_.get(), workspace_.get()};
    context_.is_contended = workload.is_contended;
    if (uses_cache) {
      std::vector<std::byte> plan(planner.attention_plan_bytes(attention, limits));
      planner.plan_attention(context_, attention, spans_, step_, plan);
      plan_ = upload(plan);
    }
    if (is_recurrent) recurrent_.emplace(bench.device_, context_, shape_.delta_net, spans_, step_);

    for (Matrix* matrix : {&normed_, &residual_, &partial_}) *matrix = random_rows(shape_.hidden);
    qkv_ = random_rows(qkv_width);
    heads_ = random_rows(attention.query_heads * (value_dim > 0 ? value_dim : attention.head_dim));
    if (has_experts()) {
      routed_input_ = random_rows(shape_.hidden);
    } else {
      gated_ = random_rows(shape_.intermediate);
      gate_and_up_ = random_rows(2 * shape_.intermediate);
    }
    logits_ = {nullptr, DType::kFloat32, limits.sequences, shape_.vocab};
    logits_.data = allocate(logits_.bytes());
    fill_random(logits_.data, logits_.bytes(), kUnitBound);
    scales_ = upload(std::vector<float>(shape_.hidden, 1));
    results_ = bench.device_.allocate_host(spans_.size() * sizeof(SampleResult));
    greedy_rows_ = upload(std::vector<SampleRow>(spans_.size()));
    nucleus_rows_ = upload(std::vector(spans_.size(), SampleRow{.temperature = 1, .top_p = 0.9F}));
    drawn_ = upload(std::vector<std::int32_t>(spans_.size()));
    if (attention.is_sparse()) {
      selection_ = upload(std::vector<std::int32_t>(std::size_t{1} * step_.rows *
                                                    attention.kv_heads * attention.sparse.blocks));
      select(0);
    }
  }

  /// Queues one op, and returns the least that it must move and compute.
  Measurement queue(const std::string& op, int pass) {
    if (op == "add_norm") return add_norm(partial_);
    if (op == "qkv") return linear(normed_, qkv_, pass);
    if (op == "o") return linear(heads_, partial_, pass);
    if (op == "moe" || op == "moe_only" || op == "moe_norm")
      return moe(pass, /*runs_router=*/op != "moe_only", /*ends_in_norm=*/op == "moe_norm");
    if (has_experts() && (op.starts_with("gate_up") || op == "down")) {
      fail("a layer with experts has no op '{}'; use moe", op);
    }
    if (op == "gate_up") return linear(normed_, gated_, pass, ActivationFn::kSwiGlu);
    if (op == "gate_up_plain") return linear(normed_, gate_and_up_, pass);
    if (op == "down") return linear(gated_, partial_, pass);
    if (op == "head") return linear(normed_.slice(0, logits_.rows), logits_, pass);
    if (op == "select") return select(pass);
    if (op == "rope_cache") {
      // Sparse attention comes with MiniMax-M3's partial rotation.
      const int rotary_dim = shape_.attention.is_sparse() ? shape_.attention.head_dim / 2 : 0;
      ops_.rope_cache(context_,
                      {qkv_, shape_.attention, {}, {}, rotations_, step_, cache(pass), rotary_dim});
      return {.bytes = 2.0 * qkv_.bytes()};
    }
    if (op == "attention") return attention(pass);
    if (op == "latent") return latent_attention(pass);
    if (op == "packed" || op == "packed_causal") return packed_attention(op == "packed_causal");
    if (op == "delta_net") {
      ops_.delta_net(context_, recurrent_->args(pass));
      return {.bytes = recurrent_->bytes()};
    }
    if (op != "greedy" && op != "top_p") fail("there is no op '{}'", op);
    ops_.sample(context_, {.logits = logits_,
                           .rows = op == "greedy" ? greedy_rows_ : nucleus_rows_,
                           .positions = step_.positions,
                           .drawn = drawn_,
                           .results = reinterpret_cast<SampleResult*>(results_.get())});
    return {.bytes = 1.0 * logits_.bytes()};
  }

 private:
  bool has_experts() const { return shape_.experts > 0; }

  void lay_out_step(const Workload& workload) {
    const int page_size = shape_.attention.page_size;
    int longest = 0;
    for (SequenceSpan& span : spans_) {
      span.slack = span.is_decode() ? workload.slack : 0;
      span.context_length += span.slack;
      span.first_row = step_.rows;
      span.first_page = page_count_;
      step_.rows += span.query_count;
      page_count_ += ceil_div(span.context_length, page_size);
      longest = std::max(longest, span.context_length);
    }
    step_.fit_to_spans(spans_);
    std::vector<std::int32_t> pages(page_count_);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::mt19937(1));
    if (workload.shared > 0) share_pages(workload, pages);
    std::vector<std::int32_t> positions;
    std::vector<std::int32_t> slots;
    for (const SequenceSpan& span : spans_) {
      for (int at = span.least_position(); at < span.context_length - span.slack; ++at) {
        positions.push_back(at);
        slots.push_back(pages[span.first_page + at / page_size] * page_size + at % page_size);
      }
    }
    step_.positions = upload(positions);
    step_.cache_slots = upload(slots);
    step_.pages = upload(pages);
    std::vector<std::int32_t> starts = {0};
    for (const SequenceSpan& span : spans_) starts.push_back(span.first_row + span.query_count);
    starts_ = upload(starts);
    const std::size_t angles = std::size_t{1} * longest * shape_.attention.head_dim;
    rotations_ = upload(std::vector(angles, std::sqrt(0.5F)));
  }

  void share_pages(const Workload& workload, std::vector<std::int32_t>& pages) {
    for (int index = 1; index < std::ssize(spans_); ++index) {
      const int first = workload.sharers > 0 ? index - index % workload.sharers : 0;
      if (first == index || !spans_[index].is_decode()) continue;
      if (workload.shared > spans_[index].least_position() ||
          workload.shared > spans_[first].least_position())
        fail("shared={} is more than a sequence has", workload.shared);
      spans_[index].shared[0] = spans_[first].shared[0] = {first, workload.shared};
      std::copy_n(&pages[spans_[first].first_page], workload.shared / shape_.attention.page_size,
                  &pages[spans_[index].first_page]);
    }
  }

  std::size_t token_bytes() const {
    return size_of(cache_type_) * shape_.attention.kv_heads * shape_.attention.head_dim;
  }

  /// In the plane of the keys, where token_bytes() is that of the values.
  std::size_t key_bytes() const {
    const AttentionShape& shape = shape_.attention;
    return shape.is_latent() ? size_of(cache_type_) * shape.latent.rope_dim : token_bytes();
  }

  std::size_t index_token_bytes() const { return size_of(kType) * shape_.attention.head_dim; }

  LayerCache cache(int pass) const {
    const std::size_t plane = token_bytes() * page_count_ * shape_.attention.page_size;
    if (2 * plane > kPoolBytes) fail("the sequences need a cache of over {} bytes", kPoolBytes);
    std::byte* keys = bench_.pool(cache_type_) + pass % (kPoolBytes / (2 * plane)) * 2 * plane;
    LayerCache cache = {keys, keys + plane, cache_type_, page_count_};
    if (shape_.attention.is_sparse()) {
      const std::size_t index_plane =
          index_token_bytes() * page_count_ * shape_.attention.page_size;
      cache.index_keys =
          bench_.pool(kType) + kPoolBytes - (pass % (kPoolBytes / index_plane) + 1) * index_plane;
      cache.index_type = kType;
    }
    return cache;
  }

  /// Both products after a norm take the same form of input.
  Measurement add_norm(const Partial& partial) {
    const WeightKind qkv = {format_, static_cast<int>(qkv_.columns), shape_.hidden};
    const Activation output(normed_, bench_.weight(qkv, 0).input_format());
    ops_.add_norm(context_, {partial, residual_, {scales_, 1e-5F}, output});
    has_run_norm_ = true;
    return {.bytes = 4.0 * residual_.bytes()};
  }

  Measurement linear(const Matrix& input, const Matrix& output, int pass,
                     ActivationFn activation = ActivationFn::kNone) {
    const int rows = output.columns * (activation == ActivationFn::kNone ? 1 : 2);
    const WeightKind kind = {output.type == kType ? format_ : "bf16", rows,
                             static_cast<int>(input.columns), activation};
    const Weight& weight = bench_.weight(kind, pass);
    // Each pass has weights of its own, so the formats are asked anew.
    LinearArgs args = {input, &weight, output};
    if (has_run_norm_ && input.data == normed_.data) args.input = {input, weight.input_format()};
    if (activation != ActivationFn::kNone) {
      const Weight& down = bench_.weight({format_, shape_.hidden, shape_.intermediate}, pass);
      args.output = {output, weight.output_format_for(down)};
      gate_ = &weight;
    }
    if (gate_ != nullptr && input.data == gated_.data) {
      args.input = {input, gate_->output_format_for(weight)};
    }
    ops_.linear(context_, args);
    return {.bytes = kind.bytes() + input.bytes() + output.bytes(),
            .flops = 2.0 * rows * input.columns * input.rows};
  }

  /// Each pass has a router of its own, and so other routes. It must be queued once outside a
  /// graph.
  Measurement moe(int pass, bool runs_router, bool ends_in_norm) {
    if (shape_.top_k < 1 || shape_.top_k > shape_.experts) {
      fail("top_k={} needs at least as many experts=, and must be positive", shape_.top_k);
    }
    const WeightKind router = {"bf16", shape_.experts, shape_.hidden};
    const WeightKind gate_up = {format_, 2 * shape_.intermediate, shape_.hidden,
                                ActivationFn::kSwiGlu};
    const WeightKind down = {format_, shape_.hidden, shape_.intermediate};
    const RoutedBatch& batch = routed_
                                   .try_emplace(pass, bench_.device_, context_, routed_input_,
                                                bench_.weight(router, pass), shape_.top_k)
                                   .first->second;
    if (runs_router) ops_.linear(context_, batch.router());
    const ExpertWeights& downs = bench_.experts(down, shape_.experts, pass);
    const Partial output = ends_in_norm ? Partial(partial_, downs) : Partial(partial_);
    ops_.moe(context_,
             {.input = routed_input_,
              .logits = batch.router().output.matrix(),
              .routing = {.experts = {shape_.experts}, .top_k = shape_.top_k, .renormalizes = true},
              .cache_slots = step_.cache_slots,
              .gate_up = &bench_.experts(gate_up, shape_.experts, pass),
              .down = &downs,
              .output = output});
    if (ends_in_norm) add_norm(output);
    const double rows_per_token =
        3.0 * shape_.intermediate * shape_.top_k + (runs_router ? shape_.experts : 0);
    return {.bytes = batch.chosen_experts() * (gate_up.bytes() + down.bytes()) +
                     (runs_router ? router.bytes() : 0) + 2.0 * partial_.bytes(),
            .flops = 2 * rows_per_token * shape_.hidden * step_.rows,
            .chosen_experts = 1.0 * batch.chosen_experts()};
  }

  Measurement select(int pass) {
    const AttentionShape& shape = shape_.attention;
    if (!shape.is_sparse()) fail("the op 'select' needs sparse_blocks=");
    ops_.select_blocks(context_, {qkv_, shape, step_, plan_, cache(pass), selection_});
    Measurement cost;
    for (const SequenceSpan& span : spans_) {
      cost.bytes += 1.0 * span.context_length * index_token_bytes();
      cost.flops += 2 * count_read_keys({}, span) * shape.kv_heads * shape.head_dim;
    }
    return cost;
  }

  Measurement attention(int pass) {
    if (plan_ == nullptr) fail("attention cannot follow packed attention");
    ops_.attention(context_, {qkv_, shape_.attention, step_, plan_, cache(pass), heads_, selection_,
                              shape_.is_gated});
    return attention_cost();
  }

  Measurement attention_cost() const {
    Measurement cost = {.bytes = 2.0 * heads_.bytes()};
    for (const SequenceSpan& span : spans_) {
      const double keys = count_read_keys(shape_.attention.sparse, span);
      const SharedKeys shared = span.shared[0];
      const int read_before = &span == &spans_[shared.group] ? 0 : shared.end;
      cost.bytes += (std::min<double>(keys, span.context_length) - read_before) *
                    (key_bytes() + token_bytes());
      cost.flops += 2 * keys *
                    (2 * heads_.columns +
                     std::int64_t{shape_.attention.query_heads} * shape_.attention.latent.rope_dim);
    }
    return cost;
  }

  Measurement latent_attention(int pass) {
    const AttentionShape& shape = shape_.attention;
    if (shape.latent.key_dim == 0) fail("the op 'latent' needs rope_dim= and key_dim=");
    const WeightKind keys = {"bf16", shape.head_dim, shape.latent.key_dim};
    const WeightKind values = {"bf16", shape.latent.value_dim, shape.head_dim};
    // Each copy of the weights is packed once, and a few of them outgrow L2.
    constexpr int kCopies = 16;
    ops_.latent_attention(
        context_, {.queries = qkv_,
                   .shape = shape,
                   .projections = {&bench_.experts(keys, shape.query_heads, pass % kCopies),
                                   &bench_.experts(values, shape.query_heads, pass % kCopies)},
                   .rotations = rotations_,
                   .scale = 0.1F,
                   .step = step_,
                   .plan = plan_,
                   .cache = cache(pass),
                   .output = heads_});
    Measurement cost = attention_cost();
    cost.bytes += shape.query_heads * (keys.bytes() + values.bytes());
    return cost;
  }

  Measurement packed_attention(bool is_causal) {
    const AttentionShape& shape = shape_.attention;
    ops_.packed_attention(context_, {.qkv = qkv_,
                                     .heads = {shape.query_heads, shape.kv_heads, shape.head_dim},
                                     .sequences = {starts_, static_cast<int>(spans_.size())},
                                     .scale = 1 / std::sqrt(static_cast<float>(shape.head_dim)),
                                     .is_causal = is_causal,
                                     .output = heads_});
    Measurement cost = {.bytes = 1.0 * (qkv_.bytes() + heads_.bytes())};
    for (const SequenceSpan& span : spans_) {
      cost.flops += (is_causal ? 2.0 : 4.0) * span.query_count * span.query_count * heads_.columns;
    }
    return cost;
  }

  std::byte* allocate(std::size_t bytes) {
    return buffers_.emplace_back(bench_.device_.allocate(bytes)).get();
  }

  template <typename T>
  T* upload(const std::vector<T>& values) {
    std::byte* target = allocate(values.size() * sizeof(T));
    bench_.stream_->copy(target, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<T*>(target);
  }

  Matrix random_rows(int columns) {
    Matrix matrix = {nullptr, kType, step_.rows, columns};
    matrix.data = allocate(matrix.bytes());
    fill_random(matrix.data, matrix.bytes(), kUnitBound);
    return matrix;
  }

  LayerBench& bench_;
  Ops& ops_;
  LayerShape shape_;
  std::string format_;
  DType cache_type_;
  std::vector<SequenceSpan> spans_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Workspace> workspace_;
  Context context_;
  Step step_;
  // What has written `normed_` and `gated_`, and so decides their form.
  bool has_run_norm_ = false;
  const Weight* gate_ = nullptr;
  int page_count_ = 0;
  const std::byte* plan_ = nullptr;
  std::int32_t* selection_ = nullptr;
  const float* rotations_ = nullptr;
  const std::int32_t* starts_ = nullptr;
  const float* scales_ = nullptr;
  Matrix normed_, residual_, partial_, qkv_, heads_, gated_, gate_and_up_, logits_;
  /// No op writes it, so that the routes stay as they were counted.
  Matrix routed_input_;
  std::map<int, RoutedBatch> routed_;
  std::optional<RecurrentBatch> recurrent_;
  const SampleRow* greedy_rows_ = nullptr;
  const SampleRow* nucleus_rows_ = nullptr;
  std::int32_t* drawn_ = nullptr;
  Buffer results_;
};

LayerBench::LayerBench(Device& device) : device_(device), stream_(device.create_stream()) {}

double LayerBench::bandwidth_ceiling() { return measure_bandwidth(pool(kType), kPoolBytes); }

std::byte* LayerBench::pool(DType type) {
  Buffer& pool = pools_[type];
  if (!pool) {
    pool = device_.allocate(kPoolBytes);
    (type == DType::kFloat8 ? fill_random_fp8 : fill_random)(pool.get(), kPoolBytes, kUnitBound);
  }
  return pool.get();
}

const Weight& LayerBench::weight(const WeightKind& kind, int pass) {
  const int copies = std::ceil(kRotatedBytes / kind.bytes());
  std::unique_ptr<Weight>& weight = weights_[{kind, pass % copies}];
  if (!weight) weight = device_.ops().pack_weight(*stream_, random_weight(kind, weights_.size()));
  return *weight;
}

const ExpertWeights& LayerBench::experts(const WeightKind& kind, int count, int pass) {
  // However large the layer, two passes in a row may choose the same few experts.
  const int copies = std::max(2.0, std::ceil(kRotatedBytes / (count * kind.bytes())));
  std::unique_ptr<ExpertWeights>& packed = experts_[{kind, count, pass % copies}];
  if (packed) return *packed;
  std::vector<WeightSource> sources(count, random_weight(kind, 0));
  std::mt19937_64 seeds(experts_.size());
  for (WeightSource& source : sources) source.random_seed = seeds();
  packed = device_.ops().pack_experts(*stream_, sources);
  return *packed;
}

Measurement LayerBench::measure(Device& tuned, const Workload& workload) {
  Run run(*this, tuned, workload);
  const auto queue_passes = [&](int count) {
    Measurement mean;
    for (int pass = 0; pass < count; ++pass) {
      for (const std::string& op : workload.ops) {
        const Measurement cost = run.queue(op, pass);
        mean.bytes += cost.bytes / count;
        mean.flops += cost.flops / count;
        mean.chosen_experts += cost.chosen_experts / count;
      }
    }
    return mean;
  };
  const Measurement first = queue_passes(1);
  // Enough passes to hide the graph's own launch, and few enough to take several samples.
  const int passes = std::clamp(std::min(8e9 / first.bytes, 2e12 / (first.flops + 1)), 3.0, 128.0);
  Measurement result = queue_passes(passes);
  const std::unique_ptr<Graph> graph = stream_->capture([&] { queue_passes(passes); });

  // One replay is always queued behind the one that is timed, so the GPU never waits.
  const std::unique_ptr<Event> events[] = {device_.create_event(), device_.create_event()};
  std::vector<double> samples;
  stream_->synchronize();
  const double start = now();
  double last = start;
  for (int turn = 0; samples.size() < 3 || last < start + workload.seconds * 4 / 3; ++turn) {
    stream_->replay(*graph);
    stream_->record(*events[turn % 2]);
    events[(turn + 1) % 2]->wait();
    const double time = now();
    if (turn > 1 && last > start + workload.seconds / 3) samples.push_back(time - last);
    last = time;
  }
  stream_->synchronize();
  std::ranges::sort(samples);
  result.seconds = samples[samples.size() / 2] / passes;
  return result;
}

}  // namespace sailfin::bench
