#include "backends/delta_net_runner.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

namespace sailfin::harness {
namespace {

constexpr float kNormEpsilon = 1e-6F;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

std::vector<double> unit_vector(const double* values, int count) {
  std::vector<double> unit(values, values + count);
  const double length = std::sqrt(dot(unit, unit) + 1e-6);
  for (double& value : unit) value /= length;
  return unit;
}

int first_b_column(const DeltaNetShape& shape) {
  return shape.channels() + shape.value_heads * shape.value_dim;
}

/// How far a sum of a state's values may be off, as a share of their size. Each of some eight
/// roundings to the activations' type has a third of the unit roundoff as its standard deviation.
/// In float32, those of hundreds of steps and of the exponentials add up instead.
double relative_error(DType type) {
  constexpr double kDeviations = 10;
  return kDeviations * std::max(unit_roundoff(type), 32 * unit_roundoff(DType::kFloat32));
}

}  // namespace

DeltaNetRunner::DeltaNetRunner(TestBench& bench, Random& random, const DeltaNetShape& shape,
                               int text_length, int rows, DeltaOptions options)
    : bench_(bench),
      random_(random),
      shape_(shape),
      options_(options),
      context_(bench.context({.limits = {rows, kStates}, .delta_nets = {shape}})),
      text_(random.matrix(text_length, round_up(first_b_column(shape) + 2 * shape.value_heads, 8),
                          bench.activation_type(), 3)),
      convolution_(random.matrix(shape.channels(), shape.taps, DType::kFloat32, 0.6F)),
      a_log_(1, shape.value_heads),
      dt_bias_(random.matrix(1, shape.value_heads, DType::kFloat32)),
      norm_(random.matrix(1, shape.value_dim, DType::kFloat32, 2)),
      expected_(std::size_t{1} * text_length * shape.value_heads * shape.value_dim),
      plan_(bench.planner().state_plan_bytes({rows, kStates})),
      device_plan_(bench.poisoned<std::byte>(plan_.size())),
      positions_(bench.poisoned<std::int32_t>(rows)) {
  EXPECT_EQ(plan_.size() % 16, 0U);
  for (int head = 0; head < shape.value_heads; ++head) {
    a_log_.values[head] = std::log(options.decay / static_cast<float>(1 + head * head));
  }
  const DType type = bench.activation_type();
  const int keys = shape.key_heads * shape.key_dim;
  for (int row = 1; options.repeats_token && row < text_length; ++row) {
    std::copy_n(text_.row(0), 2 * keys, text_.row(row));
  }
  const std::vector<double> convolved = convolve();
  for (int head = 0; head < shape.value_heads; ++head) compute_reference(convolved, head);

  const Matrix qkvz =
      bench.poisoned(rows, options.is_fused ? text_.columns : first_b_column(shape), type);
  args_ = {.qkvz = qkvz,
           .ba = options.is_fused ? qkvz
                                  : bench.poisoned(rows, 2 * std::int64_t{shape.value_heads}, type),
           .first_ba_column = options.is_fused ? first_b_column(shape) : 0,
           .shape = shape,
           .convolution = bench.upload(convolution_.values),
           .a_log = bench.upload(a_log_.values),
           .dt_bias = bench.upload(dt_bias_.values),
           .norm = {bench.upload(norm_.values), kNormEpsilon},
           .has_sigmoid_gate = options.has_sigmoid_gate,
           .plan = device_plan_,
           .output = bench.poisoned(rows, std::int64_t{shape.value_heads} * shape.value_dim, type)};
  lay_out_states();
}

void DeltaNetRunner::lay_out_states() {
  constexpr int kPlanes = 3;
  const int cell_bits = bench_.takes_any_shape() ? 8 : 13;
  const std::int64_t cell_bytes = std::int64_t{1} << cell_bits;
  const std::int64_t end =
      StateMemory::kAlignment + DeltaNetLayout(shape_, bench_.activation_type()).bytes();
  pages_per_state_ = static_cast<int>(ceil_div(end, kPlanes * cell_bytes));
  const int pages = kStates * pages_per_state_;
  args_.states = {.base = bench_.poisoned<std::byte>(cell_bytes * pages * kPlanes),
                  .plane_stride = pages * cell_bytes,
                  .page_stride = cell_bytes,
                  .planes = kPlanes,
                  .cell_bits = cell_bits,
                  .first_byte = StateMemory::kAlignment};
  args_.state_pages = bench_.upload(random_.permutation(pages));
}

std::vector<double> DeltaNetRunner::convolve() const {
  std::vector<double> convolved;
  for (int position = 0; position < text_.rows; ++position) {
    for (int channel = 0; channel < shape_.channels(); ++channel) {
      double sum = 0;
      for (int back = 0; back < shape_.taps && back <= position; ++back) {
        sum += double{convolution_.row(channel)[shape_.taps - 1 - back]} *
               text_.row(position - back)[channel];
      }
      convolved.push_back(sum * sigmoid(sum));
    }
  }
  return convolved;
}

void DeltaNetRunner::compute_reference(const std::vector<double>& convolved, int head) {
  const auto [key_heads, value_heads, key_dim, value_dim, taps, undo_rows] = shape_;
  const std::int64_t keys = std::int64_t{key_heads} * key_dim;
  const std::int64_t key_column = std::int64_t{head / (value_heads / key_heads)} * key_dim;
  const std::int64_t value_column = std::int64_t{head} * value_dim;
  const DType type = bench_.activation_type();
  std::vector state(value_dim, std::vector<double>(key_dim));
  for (std::int64_t position = 0; position < text_.rows; ++position) {
    const double* const row = &convolved[position * shape_.channels()];
    const std::vector<double> query = unit_vector(row + key_column, key_dim);
    const std::vector<double> key = unit_vector(row + keys + key_column, key_dim);
    const float* const z = text_.row(position) + shape_.channels() + value_column;
    const float* const b = text_.row(position) + first_b_column(shape_) + head;
    const double step = std::log1p(std::exp(double{b[value_heads]} + dt_bias_.values[head]));
    const double decay = std::exp(-std::exp(double{a_log_.values[head]}) * step);

    std::vector<double> read(value_dim);
    std::vector<double> sizes(value_dim);
    for (int i = 0; i < value_dim; ++i) {
      std::vector<double>& column = state[i];
      for (double& cell : column) cell *= decay;
      const double change = sigmoid(b[0]) * (row[2 * keys + value_column + i] - dot(column, key));
      for (int k = 0; k < key_dim; ++k) column[k] += key[k] * change;
      read[i] = dot(column, query) / std::sqrt(key_dim);
      sizes[i] = std::sqrt(dot(column, column)) / key_dim;
    }
    const double rms = std::sqrt(dot(read, read) / value_dim + kNormEpsilon);
    const double usual_size = std::sqrt(dot(sizes, sizes) / value_dim);
    for (int i = 0; i < value_dim; ++i) {
      const double factor =
          norm_.values[i] * sigmoid(z[i]) * (options_.has_sigmoid_gate ? 1 : z[i]) / rms;
      // The second term is the error that the norm takes over.
      const double size = std::max(sizes[i], usual_size) + std::abs(read[i]) * usual_size / rms;
      const double value = read[i] * factor;
      expected_[position * value_heads * value_dim + value_column + i] = {
          value, relative_error(type) * size * std::abs(factor) + 3 * rounding_error(type, value)};
    }
  }
}

void DeltaNetRunner::prepare(const std::vector<DeltaSpan>& spans, Step least) {
  spans_ = spans;
  const auto name = [&](int state) { return state == kNoState ? state : state * pages_per_state_; };
  const int keys = shape_.key_heads * shape_.key_dim;
  const int first_b = first_b_column(shape_);
  const std::array part_columns = {0, keys, 2 * keys, first_b, first_b + shape_.value_heads};
  HostMatrix qkvz(args_.qkvz.rows, args_.qkvz.columns);
  HostMatrix ba(qkvz.rows, 2 * std::int64_t{shape_.value_heads});
  std::ranges::fill(qkvz.values, kNan);
  std::ranges::fill(ba.values, kNan);
  std::vector<std::int32_t> positions;
  std::vector<StateSpan> planned;
  std::vector<SequenceSpan> extents;
  for (const DeltaSpan& span : spans) {
    const int source = span.source == DeltaSpan::kOwn ? span.state : span.source;
    const int first_row = static_cast<int>(positions.size());
    planned.push_back({.first_row = first_row,
                       .rows = span.end - span.begin,
                       .source = span.begin == 0 ? kNoState : name(source),
                       .own = name(span.state),
                       .snapshot = name(span.snapshot),
                       .snapshot_position = span.snapshot_position});
    extents.push_back({first_row, span.end - span.begin});
    for (int position = span.begin; position < span.end; ++position) {
      std::vector<float> row(text_.row(position), text_.row(position) + text_.columns);
      if (position >= span.first_wrong) row[part_columns.at(span.wrong_part)] = kNan;
      std::copy_n(row.begin(), qkvz.columns, qkvz.row(std::ssize(positions)));
      std::copy_n(row.begin() + first_b, ba.columns, ba.row(std::ssize(positions)));
      positions.push_back(position);
    }
  }
  bench_.overwrite(args_.qkvz, qkvz);
  if (!options_.is_fused) bench_.overwrite(args_.ba, ba);
  bench_.overwrite(positions_, positions);
  args_.step = least;
  args_.step.rows = static_cast<int>(qkvz.rows);
  args_.step.positions = positions_;
  args_.step.fit_to_spans(extents);
  bench_.planner().plan_states(planned, plan_);
  bench_.overwrite(device_plan_, plan_);

  HostMatrix output(args_.output.rows, args_.output.columns);
  std::ranges::fill(output.values, 1);
  bench_.overwrite(args_.output, output);
}

void DeltaNetRunner::launch() { bench_.ops().delta_net(context_, args_); }

HostMatrix DeltaNetRunner::check() {
  HostMatrix output = bench_.download(args_.output);
  Comparison comparison;
  int row = 0;
  for (const DeltaSpan& span : spans_) {
    for (int position = span.begin; position < span.end; ++position, ++row) {
      if (position >= span.first_wrong) {
        EXPECT_TRUE(std::isnan(output.row(row)[0])) << "a NaN was lost at position " << position;
        continue;
      }
      for (std::int64_t i = 0; i < output.columns; ++i) {
        comparison.check(output, row, i, expected_[position * output.columns + i]);
      }
    }
  }
  const std::span padding = std::span(output.values).subspan(row * output.columns);
  EXPECT_EQ(std::ranges::count(padding, 1), std::ssize(padding)) << "a padding row was written";
  return output;
}

HostMatrix DeltaNetRunner::run_and_check(const std::vector<DeltaSpan>& spans) {
  ::testing::Message trace;
  for (const DeltaSpan& span : spans) trace << " " << span.begin << "-" << span.end;
  SCOPED_TRACE(trace);
  prepare(spans);
  launch();
  return check();
}

}  // namespace sailfin::harness
