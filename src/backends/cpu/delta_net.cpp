// Each head of each span is a task, which takes one row after another. The logged rows of an
// earlier span go through the same code again, so the way a sequence is cut changes no bit.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "backends/cpu/operations.h"
#include "backends/cpu/span_list.h"
#include "core/error.h"

namespace sailfin::cpu {
namespace {

constexpr std::size_t floats_in(std::size_t bytes) { return bytes / sizeof(float); }

/// A layer's part of one state.
class State {
 public:
  State(const DeltaNetArgs& args, std::int32_t name)
      : memory_(args.states), pages_(args.state_pages + name) {}

  void read(std::int64_t offset, std::int64_t bytes, void* target) const {
    for_each_run(offset, bytes, [&](const std::byte* run, std::int64_t done, std::int64_t count) {
      std::memcpy(static_cast<std::byte*>(target) + done, run, count);
    });
  }
  void write(std::int64_t offset, std::int64_t bytes, const void* source) const {
    for_each_run(offset, bytes, [&](std::byte* run, std::int64_t done, std::int64_t count) {
      std::memcpy(run, static_cast<const std::byte*>(source) + done, count);
    });
  }

 private:
  template <typename Visit>
  void for_each_run(std::int64_t offset, std::int64_t bytes, const Visit& visit) const {
    for (std::int64_t done = 0; done < bytes;) {
      const std::int64_t count = std::min(memory_.run_at(offset + done), bytes - done);
      visit(memory_.at(pages_, offset + done), done, count);
      done += count;
    }
  }

  const StateMemory& memory_;
  const std::int32_t* pages_;
};

/// The tokens that the source's matrices have taken in. Throws Error if the span cannot follow.
std::int32_t source_length(const DeltaNetArgs& args, const DeltaNetLayout& layout,
                           const StateSpan& span) {
  const std::int32_t position = args.step.positions[span.first_row];
  std::int32_t length = position;
  if (span.source != kNoState)
    State(args, span.source).read(layout.log_of(0), sizeof(length), &length);
  if (position < length || position - layout.logged_rows > length) {
    fail("a span at position {} cannot go on from a state of {} tokens", position, length);
  }
  return length;
}

float softplus(float x) { return std::max(x, 0.F) + std::log1p(std::exp(-std::abs(x))); }

void scale_to_length(const Kernels& kernels, float* values, int count, float length) {
  float squares = 0;
  for (int i = 0; i < count; ++i) squares += values[i] * values[i];
  kernels.scale(values, count, length / std::sqrt(squares + DeltaNetArgs::kLengthEpsilon), values);
}

class HeadScan {
 public:
  /// Copies of the head's matrix and log, a row after the convolution, and what its query reads.
  static std::size_t scratch_floats(const DeltaNetShape& shape, const DeltaNetLayout& layout) {
    return floats_in(layout.matrix_bytes + layout.log_bytes) +
           std::size_t{2} * (shape.key_dim + shape.value_dim);
  }

  HeadScan(const Kernels& kernels, const DeltaNetArgs& args, const StateSpan& span, int length,
           int head, float* scratch)
      : kernels_(kernels),
        args_(args),
        shape_(args.shape),
        layout_(shape_, DType::kFloat32),
        span_(span),
        head_(head),
        matrix_(scratch),
        log_(matrix_ + floats_in(layout_.matrix_bytes)),
        convolved_(log_ + floats_in(layout_.log_bytes)),
        position_(args.step.positions[span.first_row]),
        length_(length) {
    const int key_column = head / (shape_.value_heads / shape_.key_heads) * shape_.key_dim;
    const int all_keys = shape_.key_heads * shape_.key_dim;
    parts_ = {{{key_column, shape_.key_dim},
               {all_keys + key_column, shape_.key_dim},
               {2 * all_keys + head * shape_.value_dim, shape_.value_dim}}};
    if (span.source == kNoState) {
      std::fill(matrix_, convolved_, 0.F);
    } else {
      const State source(args, span.source);
      source.read(layout_.matrix_of(head), layout_.matrix_bytes, matrix_);
      source.read(layout_.log_of(head), layout_.log_bytes, log_);
    }
  }

  void run() const {
    const int end = position_ + span_.rows;
    const bool is_undoable = span_.rows <= shape_.undo_rows;
    for (int position = length_; position < position_; ++position) take(position);
    if (is_undoable) save(span_.own, position_, end);
    for (int position = position_; position < end; ++position) {
      take(position);
      if (span_.snapshot != kNoState && position + 1 == span_.snapshot_position) {
        save(span_.snapshot, position + 1, position + 1);
      }
    }
    if (!is_undoable) save(span_.own, end, end);
  }

 private:
  /// A row's inputs, in the step or beside the state.
  struct Inputs {
    std::array<const float*, 3> parts;
    float b;
    float a;
  };

  Inputs inputs_at(int position) const {
    if (position >= position_) {
      const std::int64_t row = span_.first_row + position - position_;
      const float* const qkv = row_of(args_.qkvz, row);
      const float* const b = row_of(args_.ba, row) + args_.first_ba_column + head_;
      return {{qkv + parts_[0].first, qkv + parts_[1].first, qkv + parts_[2].first},
              b[0],
              b[shape_.value_heads]};
    }
    const float* const query = log_ + floats_in(logged_at(position - length_));
    const float* const key = query + shape_.key_dim;
    const float* const value = key + shape_.key_dim;
    return {{query, key, value}, value[shape_.value_dim], value[shape_.value_dim + 1]};
  }

  /// Where in a log the row lies that is so far past the matrix.
  std::int64_t logged_at(std::int64_t lead) const {
    return DeltaNetLayout::kHeaderBytes + (lead + shape_.taps - 1) * layout_.row_bytes;
  }

  /// With the matrix at `length`, and the log up to `end`.
  void save(std::int32_t name, std::int32_t length, int end) const {
    const State target(args_, name);
    target.write(layout_.matrix_of(head_), layout_.matrix_bytes, matrix_);
    target.write(layout_.log_of(head_), sizeof(length), &length);
    for (int position = length - shape_.taps + 1; position < end; ++position) {
      std::int64_t offset = layout_.log_of(head_) + logged_at(position - length);
      const auto append = [&](const float* values, std::int64_t count) {
        const auto bytes = static_cast<std::int64_t>(count * sizeof(float));
        target.write(offset, bytes, values);
        offset += bytes;
      };
      const Inputs inputs = inputs_at(position);
      for (std::size_t part = 0; part < parts_.size(); ++part) {
        append(inputs.parts[part], parts_[part].count);
      }
      append(&inputs.b, 1);
      append(&inputs.a, 1);
    }
  }

  void convolve(int position) const {
    const int width = 2 * shape_.key_dim + shape_.value_dim;
    std::fill_n(convolved_, width, 0.F);
    for (int tap = 0; tap < shape_.taps; ++tap) {
      const Inputs inputs = inputs_at(position - shape_.taps + 1 + tap);
      float* sum = convolved_;
      for (std::size_t part = 0; part < parts_.size(); ++part) {
        const float* const weights = args_.convolution + parts_[part].first * shape_.taps + tap;
        for (std::int64_t i = 0; i < parts_[part].count; ++i) {
          *sum++ += inputs.parts[part][i] * weights[i * shape_.taps];
        }
      }
    }
    kernels_.gate(convolved_, width, convolved_);
  }

  void take(int position) const {
    float* const query = convolved_;
    float* const key = query + shape_.key_dim;
    float* const value = key + shape_.key_dim;
    float* const read = value + shape_.value_dim;
    convolve(position);
    scale_to_length(kernels_, query, shape_.key_dim,
                    1 / std::sqrt(static_cast<float>(shape_.key_dim)));
    scale_to_length(kernels_, key, shape_.key_dim, 1);
    const Inputs inputs = inputs_at(position);
    const float rate = std::exp(args_.a_log[head_]) * softplus(inputs.a + args_.dt_bias[head_]);
    kernels_.apply_delta_rule({.key_dim = shape_.key_dim,
                               .value_dim = shape_.value_dim,
                               .query = query,
                               .key = key,
                               .value = value,
                               .decay = std::exp(-rate),
                               .beta = sigmoid(inputs.b)},
                              matrix_, read);
    if (position < position_) return;

    const std::int64_t row = span_.first_row + position - position_;
    const std::int64_t column = std::int64_t{head_} * shape_.value_dim;
    const float* const z = row_of(args_.qkvz, row) + shape_.channels() + column;
    float* const output = row_of(args_.output, row) + column;
    kernels_.normalize(read, shape_.value_dim, args_.norm, output);
    kernels_.gate(z, shape_.value_dim, output);
    if (args_.has_sigmoid_gate) return;
    for (int i = 0; i < shape_.value_dim; ++i) output[i] *= z[i];
  }

  const Kernels& kernels_;
  const DeltaNetArgs& args_;
  const DeltaNetShape& shape_;
  DeltaNetLayout layout_;
  const StateSpan& span_;
  int head_;
  float* matrix_;
  float* log_;
  float* convolved_;
  /// That of the span's first row.
  int position_;
  /// The tokens that the source's matrix has taken in.
  int length_;
  /// The channels of the head's query, key and value.
  std::array<Range, 3> parts_;
};

}  // namespace

void delta_net(const Processor& processor, Scratch& scratch, const DeltaNetArgs& args) {
  if (args.step.rows == 0) return;
  const DeltaNetLayout layout(args.shape, DType::kFloat32);
  const std::span<const StateSpan> spans = SpanList<StateSpan>::read(args.plan);
  std::vector<std::int32_t> lengths;
  lengths.reserve(spans.size());
  for (const StateSpan& span : spans) lengths.push_back(source_length(args, layout, span));
  const std::size_t own_floats =
      round_up(HeadScan::scratch_floats(args.shape, layout), floats_in(kCacheLine));
  float* const floats = scratch.floats(own_floats * processor.pool.threads());
  const int heads = args.shape.value_heads;
  processor.pool.run(std::ssize(spans) * heads, [&](std::int64_t task, int thread) {
    HeadScan(processor.kernels, args, spans[task / heads], lengths[task / heads],
             static_cast<int>(task % heads), floats + thread * own_floats)
        .run();
  });
}

}  // namespace sailfin::cpu
