// On a deterministic device a row has the same bits in any step.

#include <algorithm>
#include <array>

#include "backends/attention_runner.h"
#include "backends/moe_runner.h"
#include "backends/quantized_forms.h"

namespace sailfin::harness {
namespace {

/// They reach every width of a tile.
constexpr std::array kRowCounts = {1, 2, 9, 17, 33, 65, 97, 129, 193, 300, 1100};
constexpr std::array kForms = {
    kInt4InGroupsOf128, kInt4InActOrder, kInt8ByChannel, kFp8ByChannelAndToken,
    kFp8InBlocks,       kMxfp4,          kMxfp8,         kFp8ByTensorWithStaticInputs};

HostMatrix rows_of(const HostMatrix& matrix, std::int64_t first, std::int64_t count) {
  HostMatrix part(count, matrix.columns);
  std::copy_n(matrix.row(first), part.values.size(), part.values.begin());
  return part;
}

std::int64_t count_differences(const HostMatrix& left, const HostMatrix& right) {
  std::int64_t count = 0;
  for (std::size_t i = 0; i < left.values.size(); ++i)
    count += left.values[i] != right.values.at(i);
  return count;
}

class DeterminismTest : public MoeRunner {
 protected:
  void SetUp() override {
    MoeRunner::SetUp();
    also_tune("deterministic=1");
  }

  /// A CPU has the same cases on a smaller scale.
  int scaled(int on_gpu, int on_cpu) { return bench().takes_any_shape() ? on_cpu : on_gpu; }

  /// Each count of rows is the end of the input, so the rows change places too.
  HostMatrix check_product(const Weight& weight, const HostMatrix& input, DType type) {
    const Context context = context_for(weight, input.rows);
    HostMatrix all = multiply(context, weight, input, type);
    for (const int rows : kRowCounts) {
      if (rows >= input.rows) break;
      const std::int64_t first = input.rows - rows;
      EXPECT_EQ(count_differences(multiply(context, weight, rows_of(input, first, rows), type),
                                  rows_of(all, first, rows)),
                0)
          << rows << " rows by " << weight.rows << " x " << input.columns;
    }
    return all;
  }

  /// Runs the last `rows` positions of a sequence as one prefill, and then in other steps.
  void check_attention(const AttentionShape& shape, int length, int rows,
                       std::optional<Fp8Scales> fp8 = {}, float sink_bound = 0) {
    SCOPED_TRACE(::testing::Message()
                 << shape.query_heads << "/" << shape.kv_heads << " heads of " << shape.head_dim
                 << ", window " << shape.window << ", " << rows << " rows of " << length);
    const int first = length - rows;
    PagedCache cache(bench(), random(), shape, {length}, fp8);
    cache.fill();
    const std::vector<Chunk> whole = {{0, first, length}};
    std::vector<std::vector<Chunk>> steps = {
        {{0, length - 1, length}},
        {{0, first, first + 1}},
        {{0, length - 20, length - 19, 11, 19}},
        {{0, first + 3, first + 5}},
        {{0, length - 38, length - 6, 25, 6}, {0, first + 9, first + 14, 9, 22}},
        {{0, length - 7, length - 6}, {0, first + 1, length - 30}, {0, length - 33, length}}};
    // So many lone rows that they are not cut into segments.
    auto& crowd = steps.emplace_back();
    for (int position = first; position < length; ++position)
      crowd.push_back({0, position, position + 1});

    const StepLimits limits = {rows + 8, rows};
    const Selection selection =
        shape.is_sparse() ? random_selection(random(), shape, whole) : Selection();
    AttentionRunner runner(bench(), random(), cache, limits, {.sink_bound = sink_bound});
    if (shape.is_sparse()) runner.select(selection);
    runner.run_and_check(whole);

    const std::int64_t width = std::int64_t{shape.query_heads} * shape.head_dim;
    const HostMatrix queries = random().matrix(rows, width, bench().activation_type(), 6);
    const auto rows_for = [&](const HostMatrix& matrix, const std::vector<Chunk>& chunks) {
      HostMatrix part(0, width);
      for (const auto& [sequence, begin, end, below, above, shared] : chunks) {
        part.values.insert(part.values.end(), matrix.row(begin - first), matrix.row(end - first));
        part.rows += end - begin;
      }
      return part;
    };
    PlannedStep step(bench(), cache, limits, cache.qkv_width());
    const Matrix output = bench().poisoned(limits.rows, width, bench().activation_type());
    const float* const sinks =
        sink_bound > 0
            ? bench().upload(
                  random().matrix(1, shape.query_heads, DType::kFloat32, sink_bound).values)
            : nullptr;
    const auto attend = [&](const std::vector<Chunk>& chunks) {
      Selection own;
      for (const auto& [sequence, begin, end, below, above, shared] : chunks) {
        own.insert(own.end(), selection.data() + cache.selection_size(begin - first),
                   selection.data() + cache.selection_size(end - first));
      }
      step.load(chunks, rows_for(queries, chunks), 0);
      bench().poison(output.data, output.bytes());
      bench().ops().attention(step.context(),
                              {.qkv = step.qkv(),
                               .shape = shape,
                               .step = step.step(),
                               .plan = step.plan(),
                               .cache = cache.planes(),
                               .output = output,
                               .selection = shape.is_sparse() ? bench().upload(own) : nullptr,
                               .sinks = sinks});
      return bench().download(output.slice(0, count_rows(chunks)));
    };
    const HostMatrix all = attend(whole);
    for (const std::vector<Chunk>& chunks : steps) {
      EXPECT_EQ(count_differences(attend(chunks), rows_for(all, chunks)), 0)
          << chunks.size() << " chunks, the first from " << chunks[0].begin;
    }
  }
};

TEST_P(DeterminismTest, PlainProducts) {
  const int columns = scaled(4104, 1032);
  const HostMatrix input = random().matrix(scaled(2100, 100), columns, bench().activation_type());
  for (const int rows : {8, scaled(4104, 72)}) {
    const auto weight =
        bench().ops().pack_weight(bench().stream(), {.parts = {{nullptr, bench().type(), rows}},
                                                     .columns = columns,
                                                     .type = bench().type(),
                                                     .random_bound = 0.02F,
                                                     .random_seed = 1});
    check_product(*weight, input, DType::kFloat32);
    check_product(*weight, input, bench().activation_type());
  }
}

TEST_P(DeterminismTest, QuantizedProducts) {
  const int rows = scaled(1032, 24);
  const int columns = scaled(2048, 896);
  for (const Form& form : kForms) {
    SCOPED_TRACE(::testing::Message() << "form " << &form - kForms.data());
    form_ = form;
    for (const QuantizedShape& shape :
         {QuantizedShape{.parts = {rows}, .columns = columns, .has_bias = true},
          {.parts = {rows, rows}, .columns = columns, .activation = ActivationFn::kSwiGlu}}) {
      const QuantizedLayer layer = make_layer(shape);
      const HostMatrix input = make_input(scaled(1200, 40), columns);
      compare(layer, input, check_product(*layer.weight, input, output_type(shape)));
    }
  }
}

TEST_P(DeterminismTest, Experts) {
  constexpr int kTokens = 5;
  const HostRouting routing = {.options = {.experts = {4}, .top_k = 2, .renormalizes = true}};
  const int width = scaled(1024, 128);
  for (const std::optional<Form>& form : {std::optional<Form>(),
                                          {kInt4InGroupsOf128},
                                          {kFp8InBlocks},
                                          {kFp8ByTensorWithStaticInputs}}) {
    const MoeLayer layer =
        make_experts({.experts = {4}, .hidden = width, .intermediate = width, .form = form});
    const MoeBatch batch =
        make_batch(layer, routing, {.rows = scaled(1200, 70), .tokens = kTokens});
    const MoeMemory memory = make_memory(needs_of(layer, routing.options, batch.rows.size()));
    const auto run = [&](std::size_t rows) {
      MoeBatch part = batch;
      part.rows.resize(rows);
      const MoeArgs args = load(memory, layer, routing, part, Shared::kNone);
      bench().ops().moe(memory.context, args);
      if (rows == batch.rows.size()) compare_output(args, layer, routing, part, Shared::kNone);
      return bench().download(args.output.matrix());
    };
    const HostMatrix all = run(batch.rows.size());
    for (const int rows : kRowCounts) {
      if (rows < all.rows) {
        EXPECT_EQ(count_differences(run(rows), rows_of(all, 0, rows)), 0) << rows << " rows";
      }
    }
  }
}

TEST_P(DeterminismTest, Attention) {
  const int rows = scaled(700, 60);
  check_attention({8, 2, 128, 64}, rows, rows);
  check_attention({6, 2, 64, 16}, 1050, rows);
  check_attention({20, 1, 128, 256}, 800, rows);
  check_attention({6, 1, 256, 64}, 1050, rows);
  // Segments grow at 8,192 keys.
  check_attention({4, 1, 128, 32}, scaled(8800, 1560), rows);
  check_attention({32, 8, 64, 16}, scaled(2300, 300), rows);
}

TEST_P(DeterminismTest, AttentionInAWindow) {
  for (const int window : {1, 37, 600})
    check_attention({6, 2, 64, 16, window}, 1050, scaled(700, 60));
}

TEST_P(DeterminismTest, AttentionOverAnFp8Cache) {
  for (const int head_dim : {64, 128, 256}) {
    check_attention({8, 2, head_dim, 16}, 1050, scaled(700, 60), Fp8Scales{0.013F, 0.37F});
  }
}

TEST_P(DeterminismTest, AttentionOfSplitHeads) {
  const int rows = scaled(200, 60);
  check_attention({8, 1, 512, 64}, 450, rows);
  check_attention({6, 2, 512, 16, 37}, 450, rows, Fp8Scales{0.013F, 0.37F});
}

TEST_P(DeterminismTest, AttentionWithSinks) {
  const int rows = scaled(700, 60);
  check_attention({16, 2, 64, 16}, 1050, rows, std::nullopt, 9);
  check_attention({6, 2, 64, 64, 128}, 1050, rows, Fp8Scales{0.013F, 0.37F}, 9);
}

TEST_P(DeterminismTest, SparseAttention) {
  check_attention({8, 2, 64, 16, 0, kFewBlocks}, scaled(900, 420), scaled(700, 60));
  check_attention({16, 1, 128, 128, 0, kRealSparsity}, scaled(2600, 2200), scaled(700, 40));
}

SAILFIN_ON_ALL_BACKENDS(DeterminismTest);

}  // namespace
}  // namespace sailfin::harness
