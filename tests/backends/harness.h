#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <memory>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "backends/host_matrix.h"
#include "ops/ops.h"

namespace sailfin::harness {

/// A back end, and the type of a model's weights and cache on it.
struct Backend {
  std::string device;
  DType type;
};

std::vector<Backend> all_backends();
/// Prints "cuda_bfloat16", which ends the name of each test on that back end.
std::ostream& operator<<(std::ostream& stream, const Backend& backend);

/// One test's stream and memory on a device. All memory lasts to the end of the test. It starts
/// as NaN in every type, and lies between guards that must still be NaN at the end.
class TestBench {
 public:
  TestBench(Device& device, DType type);
  TestBench(const TestBench&) = delete;
  TestBench& operator=(const TestBench&) = delete;
  ~TestBench();

  Device& device() const { return device_; }
  Ops& ops() const { return device_.ops(); }
  const Planner& planner() const { return device_.planner(); }
  Stream& stream() const { return *stream_; }
  DType type() const { return type_; }
  DType activation_type() const { return planner().activation_type(type_); }
  /// Whether widths, head sizes and head counts may be anything.
  bool takes_any_shape() const { return planner().kind() == DeviceKind::kCpu; }

  /// With a new workspace. Fields of `needs` that are left at zero get a small model's values.
  Context context(WorkspaceNeeds needs = {});
  /// Later contexts are contended, and so small that a block of a kernel takes many tiles.
  void contend() { is_contended_ = true; }

  Matrix poisoned(std::int64_t rows, std::int64_t columns, DType type);
  Matrix upload(const HostMatrix& values, DType type);
  void overwrite(const Matrix& target, const HostMatrix& values);
  HostMatrix download(const Matrix& matrix);
  void poison(void* target, std::size_t bytes);

  template <typename T>
  T* poisoned(std::size_t count) {
    return reinterpret_cast<T*>(allocate(count * sizeof(T), 0));
  }
  template <typename T>
  T* upload(const std::vector<T>& values) {
    T* target = poisoned<T>(values.size());
    overwrite(target, values);
    return target;
  }
  template <typename T>
  void overwrite(T* target, const std::vector<T>& values) {
    if (!values.empty()) stream_->copy(target, values.data(), values.size() * sizeof(T));
  }
  template <typename T>
  std::vector<T> download(const T* source, std::size_t count) {
    std::vector<T> values(count);
    if (count > 0) stream_->copy(values.data(), source, count * sizeof(T));
    stream_->synchronize();
    return values;
  }

 private:
  struct Allocation {
    Buffer buffer;
    std::size_t bytes;
    std::size_t rear_guard;
  };

  std::byte* allocate(std::size_t bytes, std::size_t row_bytes);
  bool is_poisoned(const std::byte* source, std::size_t bytes);
  void check_guards();

  Device& device_;
  DType type_;
  bool is_contended_ = false;
  std::unique_ptr<Stream> stream_;
  std::vector<Allocation> allocations_;
  std::vector<std::unique_ptr<Workspace>> workspaces_;
};

/// Skips a back end that is not here, unless SAILFIN_TEST_DEVICE names it.
class OpTest : public ::testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;
  void TearDown() override { tune(""); }
  /// Overrides the CUDA launchers' choices, for the contexts that are made from now on.
  static void tune(const std::string& tuning);
  /// The same beside what makes a back end portable.
  static void also_tune(const std::string& tuning);
  TestBench& bench() { return *bench_; }
  Random& random() { return random_; }

 private:
  std::unique_ptr<TestBench> bench_;
  Random random_{1};
};

}  // namespace sailfin::harness

#define SAILFIN_ON_ALL_BACKENDS(suite)                                      \
  INSTANTIATE_TEST_SUITE_P(Ops, suite, ::testing::ValuesIn(all_backends()), \
                           ::testing::PrintToStringParamName())
