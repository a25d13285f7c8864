#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config/config.h"
#include "checkpoint/quant/scheme.h"
#include "checkpoint/sharding/row_cut.h"
#include "checkpoint/tensors/tensor_reader.h"
#include "checkpoint/tensors/tensor_source.h"

namespace sailfin {

/// One quantized module that is being read.
struct Part {
  std::string module;
  /// As the files have it.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  /// As in StackedTensor. A format that reads stacks gets the rows of all experts as one module.
  std::int64_t experts = 0;
  Scheme scheme;
  KeptRows kept_rows;
  /// Whole words of codes, from the start of a group unless the rows have only one.
  Range kept_columns;
  /// Its rows of QuantizedWeight::codes, to be filled with the columns in the order of the input.
  std::span<std::uint8_t> codes;
  /// A format sets it, and leaves `codes` alone, if the files hold just those bytes.
  const std::uint8_t* stored_codes = nullptr;
  /// Starts as Scheme::empty_weight(), and gains the kept scales and zero points, and input_scale.
  QuantizedWeight weight;

  std::int64_t stored_groups() const { return scheme.empty_weight(columns).groups(columns); }
  Range kept_groups() const {
    return {scheme.group_size == 0 ? 0 : kept_columns.first / scheme.group_size,
            weight.groups(kept_columns.count)};
  }
  /// Within a row of codes.
  Range kept_bytes() const {
    return {weight.row_bytes(kept_columns.first), weight.row_bytes(kept_columns.count)};
  }
};

/// One way of storing quantized weights, with the settings of one checkpoint.
class Format {
 public:
  virtual ~Format() = default;

  /// As `quant_method` spells it.
  virtual std::string_view name() const = 0;
  /// The scheme that a linear module has if it is quantized. Nothing if the settings give it none.
  virtual std::optional<Scheme> scheme_of(const std::string& module) const = 0;
  /// Whether the settings leave the module unquantized. It matters only where there are no files.
  virtual bool ignores(const std::string& module) const = 0;
  virtual void read(TensorReader& reader, Part& part) const = 0;
  /// Nothing unless the files have StackedTensor::tensor in this format.
  virtual std::optional<Scheme> scheme_of_stack(const TensorReader& /*reader*/,
                                                const std::string& /*tensor*/) const {
    return std::nullopt;
  }
  /// The module's columns in the order of their groups. Empty unless act-order scatters those.
  virtual std::vector<std::int32_t> column_order(TensorReader& /*reader*/,
                                                 const std::string& /*module*/,
                                                 std::int64_t /*columns*/,
                                                 const Scheme& /*scheme*/) const {
    return {};
  }
};

/// Goes by config.json, or else by a file of settings beside it. Null for a checkpoint that is not
/// quantized. Throws Error, listing what is supported.
std::shared_ptr<const Format> read_format(const std::filesystem::path& folder,
                                          const Config& config);

// Each takes the section `quantization_config`.
std::unique_ptr<Format> read_awq_format(const Config& settings);
std::unique_ptr<Format> read_compressed_tensors_format(const Config& settings);
std::unique_ptr<Format> read_fbgemm_format(const Config& settings);
std::unique_ptr<Format> read_fp8_format(const Config& settings);
std::unique_ptr<Format> read_gptq_format(const Config& settings);
std::unique_ptr<Format> read_modelopt_format(const Config& settings);
std::unique_ptr<Format> read_mxfp4_format(const Config& settings);
std::unique_ptr<Format> read_mxfp8_format(const Config& settings);
std::unique_ptr<Format> read_quark_format(const Config& settings);

/// The scheme that all modules of the request have. Nothing if they differ: the weight is then
/// made of their dequantized values.
std::optional<Scheme> shared_scheme(
    const WeightRequest& request,
    const std::function<std::optional<Scheme>(const std::string& module)>& scheme_of);

/// Reads the request's share of its modules, and stacks them. `row_order` is as in KeptRows.
QuantizedWeight read_quantized(TensorReader& reader, const Format& format,
                               const WeightRequest& request, const Scheme& scheme,
                               std::span<const std::int32_t> row_order);

/// The same for one of its modules, as plain values of the request's type.
WeightPart read_dequantized(TensorReader& reader, const Format& format, WeightRequest request,
                            const Module& module, const Scheme& scheme,
                            std::span<const std::int32_t> row_order);

}  // namespace sailfin
