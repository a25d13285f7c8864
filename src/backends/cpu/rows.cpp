#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/operations.h"
#include "backends/cpu/packed_weight.h"

namespace sailfin::cpu {

void embed(const Processor& processor, const EmbedArgs& args) {
  const auto& table = static_cast<const PackedWeight&>(*args.table);
  for_each_row(processor.pool, args.output, [&](std::int64_t row) {
    const std::int32_t index = args.tokens[row] - args.first_token;
    float* const output = row_of(args.output, row);
    if (index >= 0 && index < table.rows) {
      table.read_row(index, output);
      if (args.scale != 1) processor.kernels.scale(output, args.output.columns, args.scale, output);
    } else {
      std::fill_n(output, args.output.columns, 0);
    }
  });
}

void add_norm(const Processor& processor, const AddNormArgs& args) {
  const Matrix& partial = args.partial.matrix();
  const Matrix& output = args.output.matrix();
  const std::int64_t width = args.residual.columns;
  for_each_row(processor.pool, output, [&](std::int64_t row) {
    float* residual = row_of(args.residual, row);
    if (partial.data != nullptr) processor.kernels.add(row_of(partial, row), width, residual);
    processor.kernels.normalize(residual, width, args.norm, row_of(output, row));
  });
}

void add_layer_norm(const Processor& processor, const AddLayerNormArgs& args) {
  const std::int64_t width = args.residual.columns;
  for_each_row(processor.pool, args.residual, [&](std::int64_t row) {
    float* const residual = row_of(args.residual, row);
    if (args.partial.data != nullptr)
      processor.kernels.add(row_of(args.partial, row), width, residual);
    if (args.norm.scale != nullptr)
      processor.kernels.standardize(residual, width, args.norm, row_of(args.output, row));
  });
}

void linear_gelu(const Processor& processor, Scratch& scratch, const LinearGeluArgs& args) {
  linear(processor, scratch, {args.input, args.weight, args.output});
  for_each_row(processor.pool, args.output, [&](std::int64_t row) {
    processor.kernels.apply_gelu(args.gelu, args.output.columns, row_of(args.output, row));
  });
}

void sandwich_norm(const Processor& processor, Scratch& scratch, const SandwichNormArgs& args) {
  const Kernels& kernels = processor.kernels;
  const AddNormArgs& main = args.main;
  const Matrix& partial = main.partial.matrix();
  const std::int64_t width = main.residual.columns;
  const std::int64_t thread_floats = round_up(2 * width, kMaxLanes);
  float* const memory = scratch.floats(thread_floats * processor.pool.threads());
  processor.pool.run(main.residual.rows, [&](std::int64_t row, int thread) {
    float* const term = memory + thread * thread_floats;
    const float* source = row_of(partial, row);
    if (args.side.data != nullptr) {
      kernels.normalize(source, width, args.branch_norm, term);
      kernels.normalize(row_of(args.side, row), width, args.side_norm, term + width);
      kernels.add(term + width, width, term);
      source = term;
    }
    kernels.normalize(source, width, args.term_norm, term);
    float* const residual = row_of(main.residual, row);
    kernels.add(term, width, residual);
    if (args.residual_scale != nullptr)
      kernels.scale(residual, width, *args.residual_scale, residual);
    const auto write = [&](const RmsNorm& norm, const Matrix& output) {
      if (norm.scale != nullptr) kernels.normalize(residual, width, norm, row_of(output, row));
    };
    write(main.norm, main.output.memory());
    for (const auto& [norm, output] : args.extras) write(norm, output);
  });
}

void gate_values(const Processor& processor, const GateValuesArgs& args) {
  for_each_row(processor.pool, args.gates, [&](std::int64_t row) {
    processor.kernels.gate_values(args.gating, args.values.row<float>(row), args.gates.columns,
                                  row_of(args.gates, row));
  });
}

void cap_logits(const Processor& processor, const CapLogitsArgs& args) {
  const Range all = {0, args.logits.rows * args.logits.columns};
  float* const logits = row_of(args.logits, 0);
  for_rows(processor.pool, all, /*width=*/1,
           [&](std::int64_t i) { logits[i] = args.cap * std::tanh(logits[i] / args.cap); });
}

void gate_rows(const Processor& processor, const GateRowsArgs& args) {
  for_each_row(processor.pool, args.values, [&](std::int64_t row) {
    const float logit = std::inner_product(args.weight, args.weight + args.input.columns,
                                           row_of(args.input, row), 0.F);
    float* const values = row_of(args.values, row);
    processor.kernels.scale(values, args.values.columns, sigmoid(logit), values);
  });
}

void gather_rows(const Processor& processor, const GatherRowsArgs& args) {
  for_each_row(processor.pool, args.output, [&](std::int64_t row) {
    std::memcpy(args.output.slice(row, 1).data,
                args.input.slice(args.rows == nullptr ? row : args.rows[row], 1).data,
                args.output.row_bytes());
  });
}

void join_rows(const Processor& processor, const JoinRowsArgs& args) {
  for_each_row(processor.pool, args.output, [&](std::int64_t row) {
    float* target = row_of(args.output, row);
    for (const auto& [input, norm] : std::span(args.parts, args.count)) {
      if (norm.scale == nullptr) {
        std::copy_n(input.row<float>(row), input.count, target);
      } else {
        processor.kernels.normalize(input.row<float>(row), input.count, norm, target);
      }
      target += input.count;
    }
  });
}

void convolve_blocks(const Processor& processor, const ConvolveBlocksArgs& args) {
  for_each_row(processor.pool, args.output, [&](std::int64_t row) {
    for (int column = 0; column < args.output.columns; ++column) {
      convolve_value<float>(args, static_cast<int>(row), column);
    }
  });
}

}  // namespace sailfin::cpu
