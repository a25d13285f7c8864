#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <future>
#include <initializer_list>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/tensors/weight_files.h"
#include "core/dtype.h"
#include "core/range.h"
#include "core/worker_thread.h"

namespace sailfin {

using Shape = std::vector<std::int64_t>;

/// Nothing unless the tensor is BF16, F16 or F32.
std::optional<DType> float_type_of(const StoredTensor& tensor);

/// Hands out a folder's tensors, and knows which nobody has taken. One that is missing, or has the
/// wrong type or shape, is an Error that names it.
class TensorReader {
 public:
  explicit TensorReader(const std::filesystem::path& folder);

  const StoredTensors& tensors() const { return files_.tensors(); }
  /// Null if there is none.
  const StoredTensor* find(const std::string& name) const;
  /// The first tensor whose name starts with `module` and a dot.
  std::optional<std::string> first_within(const std::string& module) const;

  /// The tensor must have one of the types, as safetensors spells them, and one of the shapes. The
  /// disk is asked for its `wanted` rows, counted through all dimensions but the last, or for all.
  const StoredTensor& take(const std::string& name, std::initializer_list<std::string_view> types,
                           const std::vector<Shape>& shapes, std::optional<Range> wanted = {});
  const StoredTensor& take_floats(const std::string& name, const std::vector<Shape>& shapes,
                                  std::optional<Range> wanted = {});
  std::vector<float> read_floats(const std::string& name, const std::vector<Shape>& shapes);

  /// While it is off, the disk is asked for nothing that is not read.
  void set_reads_ahead(bool is_on) { reads_ahead_ = is_on; }

  void skip(const std::string& name) { unread_.erase(name); }
  /// For what some tools write though it has no effect. Any other content stays unread.
  void skip_if_zero(const std::string& name);
  /// False if `module` has no unread tensors.
  bool skip_within(const std::string& module);
  void check_all_read() const;

  using FaultTest = bool (*)(std::span<const std::uint8_t>);
  /// Tests any runs of the `bytes` of a tensor on other threads, while the caller uses them.
  /// `fault` is as for refuse(), and must last.
  void search(const std::string& name, std::span<const std::uint8_t> bytes, FaultTest has_fault,
              std::string_view fault);
  /// Throws Error if a search has found its fault, or if a file has changed since it was opened.
  void check_values();

  /// Throws "tensor NAME in FILE FAULT".
  [[noreturn]] void refuse(const std::string& name, std::string_view fault) const;

 private:
  std::filesystem::path folder_;
  WeightFiles files_;
  std::set<std::string> unread_;
  bool reads_ahead_ = true;
  std::vector<std::future<void>> searches_;
  /// Started on demand.
  std::deque<WorkerThread> searchers_;
};

}  // namespace sailfin
