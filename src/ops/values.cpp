#include "ops/values.h"

#include "core/error.h"
#include "ops/moe.h"

namespace sailfin {

const Matrix& Activation::matrix() const {
  if (format_.is_fp8) {
    fail("an op that takes a plain matrix got activations in FP8; have them written unquantized");
  }
  return memory_;
}

Partial::Partial(const Matrix& memory, const ExpertWeights& down)
    : memory_(memory), experts_(down.can_leave_sum() ? &down : nullptr) {}

const Matrix& Partial::matrix() const {
  if (is_pending()) {
    fail("an op that takes a plain matrix got a pending sum of experts; have the MoE op make it");
  }
  return memory_;
}

void Partial::check_is(const Partial& written) const {
  if (is_pending() && (experts_ != written.experts_ || memory_.data != written.memory_.data ||
                       memory_.rows != written.memory_.rows)) {
    fail("a norm got a pending sum that the latest MoE op did not leave; pass it that op's output");
  }
}

void check_formats(const Activation& input, const Weight& weight, const Activation& output) {
  if (input.format().is_fp8 && input.format() != weight.input_format()) {
    fail("a GEMM got activations that were quantized for another; use its weight's input_format()");
  }
  if (!weight.can_write(output.format())) {
    fail("a GEMM cannot quantize its output so; use its weight's output_format_for()");
  }
}

}  // namespace sailfin
