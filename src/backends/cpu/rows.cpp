#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/operations.h"
#include "backends/cpu/packed_weight.h"

namespace sailfin::cpu {

void embed(const Processor& processor, const EmbedArgs& args) {
  const auto& table = static_cast<const PackedWeight&>(*args.table);
  for_each_row(processor.pool, args.output, [&](std::int64_t row) {
    const std::int32_t index = args.tokens[row] - args.first_token;
    if (index >= 0 && index < table.rows) {
      table.read_row(index, row_of(args.output, row));
    } else {
      std::fill_n(row_of(args.output, row), args.output.columns, 0);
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
