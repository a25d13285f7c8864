// Ops::lora_linear against the back end's own product, plus the adapters' terms in double.

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/quantized_layer.h"
#include "ops/lora_plan.h"

namespace sailfin::harness {
namespace {

constexpr int kSlots = 4;
constexpr int kSlices = 3;
constexpr std::uint32_t kKind = 2;
/// Another site comes first.
constexpr int kSiteOffset = 64;
/// The base model, adapters of one slice and of several, and one that lacks the site.
const std::vector<RowLora> kLoras = {{}, {2, 1, kKind}, {0, kSlices, 3}, {3, 2, kKind}, {1, 1, 1}};

struct Band {
  int rows = 0;
  int factors = 1;
};

struct Shape {
  std::vector<Band> bands;
  int columns = 0;
  bool is_gated = false;
  bool has_bias = false;
  bool is_quantized = false;
};

LoraSite site_of(const Shape& shape) {
  LoraSite site = {.offset = kSiteOffset, .kind = kKind};
  for (const Band& band : shape.bands) site.factors += band.factors;
  site.end = site.offset + std::int64_t{site.factors} * kSliceRank * shape.columns;
  LoraBand next;
  for (const Band& band : shape.bands) {
    next = {next.first_row + next.rows, band.rows, next.first_factor + next.factors, band.factors,
            site.end};
    site.bands.at(site.band_count++) = next;
    site.end += std::int64_t{band.factors} * kSliceRank * band.rows;
  }
  return site;
}

class LoraLinearTest : public QuantizedTest {
 protected:
  void make(const Shape& shape, int most_rows) {
    site_ = site_of(shape);
    std::vector<int> parts(shape.bands.size());
    std::ranges::transform(shape.bands, parts.begin(), &Band::rows);
    WeightSource source = {.columns = shape.columns, .type = bench().type()};
    std::vector<HostMatrix> values;
    if (shape.is_quantized) {
      source = make_source({.parts = parts, .columns = shape.columns});
      add_codes(source);
    } else {
      for (const int rows : parts) {
        values.push_back(
            random().matrix(rows, shape.columns, bench().type(), 2 / std::sqrt(shape.columns)));
        source.parts.push_back({values.back().values.data(), DType::kFloat32, rows});
      }
    }
    if (shape.has_bias) source.bias = random().matrix(1, source.rows(), bench().type()).values;
    plain_ = bench().ops().pack_weight(bench().stream(), source);
    if (shape.is_gated) source.activation = ActivationFn::kSwiGlu;
    source.gating = kTightGating;
    weight_ = bench().ops().pack_weight(bench().stream(), source);
    context_ = bench().context({.limits = {most_rows, 1},
                                .widest_layer = std::max(weight_->rows, weight_->code_columns),
                                .layers = {.hidden = shape.columns},
                                .lora = {site_.factors, kSlices}});
    fill_slots();
  }

  /// All that no row may read is NaN.
  void fill_slots() {
    slices_ = HostMatrix(std::int64_t{kSlots} * kSlices, site_.end);
    std::ranges::fill(slices_.values, NAN);
    for (const RowLora& lora : kLoras) {
      for (int slice = 0; slice < slices_of(lora); ++slice) {
        const auto fill = [&](std::int64_t first, std::int64_t end, float bound) {
          std::ranges::copy(random().matrix(1, end - first, type(), bound).values,
                            slices_.row(lora.slot * kSlices + slice) + first);
        };
        fill(site_.offset, site_.bands[0].offset, 2 / std::sqrt(weight_->columns));
        fill(site_.bands[0].offset, site_.end, 0.25F);
      }
    }
    slots_ = {bench().upload(slices_, type()).data, site_.end, kSlices};
  }

  HostMatrix run(const HostMatrix& input, const std::vector<RowLora>& loras) {
    std::vector<std::byte> memory(lora_plan_bytes(static_cast<int>(input.rows), kSlots));
    auto* const on_device = bench().poisoned<std::byte>(memory.size());
    const LoraPlan plan = write_lora_plan(loras, kSlots, memory, on_device);
    bench().overwrite(on_device, memory);
    const Matrix output = bench().poisoned(input.rows, weight_->outputs(), type());
    // A kernel writes the input just before, as in a model, so that reading it too early shows.
    const Matrix copy = bench().poisoned(input.rows, input.columns, type());
    bench().ops().gather_rows(context_, {.input = bench().upload(input, type()), .output = copy});
    bench().ops().lora_linear(context_, {{copy, weight_.get(), output}, site_, slots_, plan});
    return bench().download(output);
  }

  std::vector<RowLora> random_loras(int rows) {
    std::vector<RowLora> loras(rows);
    for (RowLora& lora : loras) lora = kLoras[random().integer(0, std::ssize(kLoras) - 1)];
    loras.back() = kLoras[2];
    return loras;
  }

  /// Of the rows, it compares about `most_compared`.
  void check(const Shape& shape, const std::vector<int>& row_counts, int most_compared = 40) {
    make(shape, std::ranges::max(row_counts));
    for (const int rows : row_counts) {
      SCOPED_TRACE(::testing::Message()
                   << rows << " rows by " << weight_->rows << " x " << shape.columns);
      const HostMatrix input = make_input(rows, shape.columns);
      const std::vector<RowLora> loras = random_loras(rows);
      const HostMatrix output = run(input, loras);
      ASSERT_EQ(count_finite(output.values), std::ssize(output.values));
      const HostMatrix product = multiply(context_, *plain_, input, type());
      Comparison comparison;
      for (int row = 0; row < rows; ++row) {
        if (row + 1 < rows && !random().chance(1.0 * most_compared / rows)) continue;
        const std::vector<Expected> sums =
            expected_sums(input.row(row), product.row(row), loras[row]);
        for (std::int64_t column = 0; column < output.columns; ++column) {
          comparison.check(output, row, column,
                           shape.is_gated ? expected_gating(kTightGating, sums[column],
                                                            sums[column + output.columns], type())
                                          : sums[column]);
        }
      }
    }
  }

  DType type() { return bench().activation_type(); }

 private:
  static int slices_of(const RowLora& lora) { return (lora.kinds & kKind) != 0 ? lora.slices : 0; }

  Expected shrunk(const float* a, const float* input) {
    double sum = 0;
    double magnitude = 0;
    for (std::int64_t column = 0; column < weight_->columns; ++column) {
      sum += double{a[column]} * input[column];
      magnitude += std::abs(double{a[column]} * input[column]);
    }
    return {sum, summation_error(weight_->columns, magnitude) + rounding_error(type(), sum)};
  }

  std::vector<Expected> expected_sums(const float* input, const float* product,
                                      const RowLora& lora) {
    std::vector<Expected> sums(weight_->rows);
    for (int slice = 0; slice < slices_of(lora); ++slice) {
      const float* values = slices_.row(lora.slot * kSlices + slice);
      for (const LoraBand& band : std::span(site_.bands).first(site_.band_count)) {
        for (std::int64_t rank = 0; rank < std::int64_t{band.factors} * kSliceRank; ++rank) {
          const std::int64_t row_of_a = std::int64_t{band.first_factor} * kSliceRank + rank;
          const Expected t = shrunk(values + site_.offset + row_of_a * weight_->columns, input);
          for (int row = 0; row < band.rows; ++row) {
            const double b = values[band.offset + rank * band.rows + row];
            Expected& sum = sums[band.first_row + row];
            sum.value += b * t.value;
            sum.tolerance +=
                std::abs(b) * t.tolerance + summation_error(kSliceRank, std::abs(b * t.value));
          }
        }
      }
    }
    for (std::int64_t row = 0; row < weight_->rows; ++row) {
      Expected& sum = sums[row];
      // The same product may be summed in another order, and so come out a step apart.
      sum.tolerance += rounding_error(type(), sum.value) + 2 * rounding_error(type(), product[row]);
      sum.tolerance += summation_error(weight_->columns, std::sqrt(weight_->columns));
      sum.value += product[row];
      sum.tolerance += rounding_error(type(), sum.value);
    }
    return sums;
  }

  LoraSite site_;
  std::unique_ptr<Weight> plain_;
  std::unique_ptr<Weight> weight_;
  Context context_;
  /// A row for each slice of each slot.
  HostMatrix slices_;
  LoraSlots slots_;
};

const Shape kStacked = {{{264}, {72}, {24, 2}}, 584};
const Shape kGated = {{{200}, {200}}, 328, /*is_gated=*/true};

TEST_P(LoraLinearTest, EachBandTakesItsOwnFactors) { check(kStacked, {1, 2, 9, 40, 200, 300}); }

TEST_P(LoraLinearTest, TermsComeAfterTheBiasAndBeforeTheGate) {
  check(kGated, {1, 7, 33, 255, 256});
  check({kGated.bands, kGated.columns, /*is_gated=*/true, /*has_bias=*/true}, {3, 210, 700});
  check({{{8}}, 8, /*is_gated=*/false, /*has_bias=*/true}, {1, 300});
}

TEST_P(LoraLinearTest, OddWidths) {
  if (!bench().takes_any_shape()) GTEST_SKIP() << "a GPU's rows are whole vectors";
  check({{{8}, {13, 3}}, 37}, {1, 20});
  check({{{21}, {21}}, 5, /*is_gated=*/true}, {2, 30});
}

TEST_P(LoraLinearTest, QuantizedWeightsThatPermuteOrRoundTheirInput) {
  for (const Form& form : {Form{.group_size = 32, .is_permuted = true},
                           Form{.coding = Coding::kE4M3, .input = InputScheme::kFp8PerToken}}) {
    form_ = form;
    check({.bands = {{128}, {64}}, .columns = 256, .is_quantized = true}, {1, 20, 400});
    check({.bands = {{136}, {136}}, .columns = 256, .is_gated = true, .is_quantized = true},
          {1, 20, 400});
  }
}

TEST_P(LoraLinearTest, LargeLayersAndEveryWayToLaunch) {
  if (bench().takes_any_shape()) GTEST_SKIP() << "the CPU has one way";
  check({{{2048}, {2048}}, 2048, /*is_gated=*/true}, {1, 32, 1000}, 4);
  check({{{512}}, 14336}, {1, 32, 300}, 4);
  for (const char* tuning : {"lora_fused=0", "lora_fused=255,lora_blocks=3", "lora_splits=1"}) {
    tune(tuning);
    check(kStacked, {1, 150, 300}, 10);
    check(kGated, {1, 150, 300}, 10);
  }
}

TEST_P(LoraLinearTest, ARowDependsOnNoOther) {
  tune("deterministic=1");
  for (const Shape& shape : {kStacked, kGated}) {
    constexpr int kRows = 300;
    make(shape, kRows);
    HostMatrix input = make_input(kRows, shape.columns);
    std::vector<RowLora> loras = random_loras(kRows);
    loras[0] = loras[1] = kLoras[2];
    input.row(1)[0] = NAN;
    const HostMatrix crowd = run(input, loras);
    for (const int row : {0, 2, 3, 4, 5, kRows - 1}) {
      HostMatrix alone(1, shape.columns);
      std::copy_n(input.row(row), shape.columns, alone.row(0));
      EXPECT_EQ(run(alone, {loras[row]}).values, std::vector(crowd.row(row), crowd.row(row + 1)));
    }
  }
}

SAILFIN_ON_ALL_BACKENDS(LoraLinearTest);

}  // namespace
}  // namespace sailfin::harness
