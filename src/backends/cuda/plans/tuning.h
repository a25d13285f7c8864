#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace sailfin::cuda {

/// Overrides of the launchers' choices, for benchmarks and tests. No user needs them.
///
/// The text is a list such as "portable=1,gemm_split@4096x14336=2". A name with "@ROWSxCOLUMNS"
/// holds for weights of that shape alone.
class Tuning {
 public:
  Tuning() = default;
  /// Throws Error for a malformed entry or an unknown name.
  explicit Tuning(std::string_view text);
  /// From SAILFIN_CUDA_TUNING.
  static Tuning from_environment();

  void set(const std::string& name, int value) { values_[name] = value; }
  /// Whether a row's results must not depend on the other rows, nor on how it got into its step.
  bool is_deterministic() const { return get("deterministic", 0) != 0; }
  int get(std::string_view name, int otherwise) const;
  int get(std::string_view name, std::int64_t rows, std::int64_t columns, int otherwise) const;

 private:
  std::map<std::string, int, std::less<>> values_;
};

}  // namespace sailfin::cuda
