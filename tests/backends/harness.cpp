#include "backends/harness.h"

#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "backends/cpu/cpu_device.h"
#include "backends/open_device.h"
#include "core/environment.h"
#include "core/error.h"
#include "ops/host_link.h"
#include "ops/mesh.h"

namespace sailfin::harness {
namespace {

constexpr std::byte kPoison{0xFF};
constexpr std::size_t kGuardBytes = 256;
constexpr std::size_t kGuardRows = 2;

/// The CPU back end as it runs on a processor whose best instruction set is `target`.
std::unique_ptr<Device> open_lesser_cpu(std::int64_t target) {
  const std::string best = create_cpu_device()->description();
  hwy::DisableTargets(target - 1);  // Better targets have lower bits.
  std::unique_ptr<Device> device = create_cpu_device();
  hwy::DisableTargets(0);
  if (device->description() == best) fail("the plain cpu tests already run {}", best);
  return device;
}

/// A GPU reads its tuning once, when it opens. This one takes its ops and planner from a GPU that
/// was opened with the variables as they are now, so that a test can change them. Weights suit them
/// all.
class TunableGpu final : public Device {
 public:
  const Planner& planner() const override { return tuned().planner(); }
  std::string description() const override { return gpu_->description(); }
  MemoryStatus memory() const override { return gpu_->memory(); }
  void attach_thread() override { gpu_->attach_thread(); }
  Buffer allocate(std::size_t bytes) override { return gpu_->allocate(bytes); }
  Buffer allocate_host(std::size_t bytes) override { return gpu_->allocate_host(bytes); }
  std::unique_ptr<Stream> create_stream() override { return gpu_->create_stream(); }
  std::unique_ptr<Stream> create_side_stream() override { return gpu_->create_side_stream(); }
  std::unique_ptr<Event> create_event() override { return gpu_->create_event(); }
  std::unique_ptr<HostLink> create_host_link() override { return tuned().create_host_link(); }
  std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const> /*local*/,
                                             const MeshOptions& /*options*/) override {
    fail("a mesh opens devices of its own");
  }

  Ops& ops() override { return tuned().ops(); }

 private:
  Device& tuned() const {
    const auto atomic = environment_variable("VLLM_MARLIN_USE_ATOMIC_ADD");
    std::unique_ptr<Device>& tuned = tuned_[{environment_variable("SAILFIN_CUDA_TUNING"), atomic}];
    if (!tuned) tuned = open_cuda_device({}, {.allows_atomic_add = atomic == "1"});
    return *tuned;
  }

  std::unique_ptr<Device> gpu_ = open_cuda_device();
  mutable std::map<std::array<std::optional<std::string>, 2>, std::unique_ptr<Device>> tuned_;
};

std::unique_ptr<Device> open_backend(const std::string& name) {
  if (name.starts_with("cuda")) return std::make_unique<TunableGpu>();
  if (name == "cpu_avx2") return open_lesser_cpu(HWY_AVX2);
  if (name == "cpu_portable") return open_lesser_cpu(HWY_EMU128);
  return create_cpu_device();
}

/// Opens each device once, and closes it before the process starts to exit.
class Devices : public ::testing::Environment {
 public:
  Device& get(const std::string& name) {
    std::unique_ptr<Device>& device = open_[name];
    if (!device) device = open_backend(name);
    return *device;
  }
  void TearDown() override { open_.clear(); }

 private:
  std::map<std::string, std::unique_ptr<Device>> open_;
};

Devices* const kDevices = static_cast<Devices*>(::testing::AddGlobalTestEnvironment(new Devices));

}  // namespace

std::vector<Backend> all_backends() {
  std::vector<Backend> backends;
  for (const std::string device : {"cpu", "cpu_avx2", "cpu_portable", "cuda", "cuda_portable"}) {
    if (device.starts_with("cpu")) backends.push_back({device, DType::kFloat32});
    backends.push_back({device, DType::kFloat16});
    backends.push_back({device, DType::kBFloat16});
  }
  return backends;
}

std::ostream& operator<<(std::ostream& stream, const Backend& backend) {
  return stream << backend.device << "_" << name_of(backend.type);
}

void OpTest::SetUp() {
  const Backend& backend = GetParam();
  Device* device = nullptr;
  try {
    device = &kDevices->get(backend.device);
  } catch (const Error& error) {
    const bool is_required =
        backend.device == "cpu" || (backend.device.starts_with("cuda") &&
                                    environment_variable("SAILFIN_TEST_DEVICE") == "cuda");
    if (is_required) FAIL() << error.what();
    GTEST_SKIP() << error.what();
  }
  device->attach_thread();
  also_tune("");
  bench_ = std::make_unique<TestBench>(*device, backend.type);
}

void OpTest::tune(const std::string& tuning) { setenv("SAILFIN_CUDA_TUNING", tuning.c_str(), 1); }

void OpTest::also_tune(const std::string& tuning) {
  if (GetParam().device != "cuda_portable") return tune(tuning);
  // One type runs as on an A100, and the other as on a Blackwell with little shared memory.
  tune((GetParam().type == DType::kBFloat16 ? "portable=1,shared_kib=163,"
                                            : "portable=1,portable_as=120,") +
       tuning);
}

TestBench::TestBench(Device& device, DType type)
    : device_(device), type_(type), stream_(device.create_stream()) {}

TestBench::~TestBench() { EXPECT_NO_THROW(check_guards()); }

void TestBench::check_guards() {
  stream_->synchronize();
  for (const auto& [buffer, bytes, rear_guard] : allocations_) {
    EXPECT_TRUE(is_poisoned(buffer.get(), kGuardBytes))
        << "an op wrote before a buffer of " << bytes << " bytes";
    EXPECT_TRUE(is_poisoned(buffer.get() + kGuardBytes + bytes, rear_guard))
        << "an op wrote past a buffer of " << bytes << " bytes";
  }
}

Context TestBench::context(WorkspaceNeeds needs) {
  constexpr int kSmall = 64;
  if (needs.limits.rows == 0) needs.limits = {.rows = kSmall, .sequences = kSmall};
  if (needs.attention.empty()) {
    needs.attention = {{.query_heads = 1, .kv_heads = 1, .head_dim = kSmall, .page_size = kSmall}};
  }
  if (needs.widest_layer == 0) needs.widest_layer = kSmall;
  if (needs.vocab_size == 0) needs.vocab_size = kSmall;
  if (needs.max_length == 0) needs.max_length = kSmall;
  workspaces_.push_back(ops().create_workspace(needs));
  return {.stream = stream_.get(),
          .workspace = workspaces_.back().get(),
          .sm_budget = is_contended_ ? 4 : 0,
          .is_contended = is_contended_};
}

std::byte* TestBench::allocate(std::size_t bytes, std::size_t row_bytes) {
  const std::size_t rear_guard = kGuardBytes + kGuardRows * row_bytes;
  const std::size_t total = kGuardBytes + bytes + rear_guard;
  allocations_.push_back({device_.allocate(total), bytes, rear_guard});
  std::byte* start = allocations_.back().buffer.get();
  poison(start, total);
  return start + kGuardBytes;
}

void TestBench::poison(void* target, std::size_t bytes) {
  overwrite(static_cast<std::byte*>(target), std::vector(bytes, kPoison));
}

bool TestBench::is_poisoned(const std::byte* source, std::size_t bytes) {
  return download(source, bytes) == std::vector(bytes, kPoison);
}

Matrix TestBench::poisoned(std::int64_t rows, std::int64_t columns, DType type) {
  Matrix matrix = {nullptr, type, rows, columns};
  matrix.data = allocate(matrix.bytes(), matrix.row_bytes());
  return matrix;
}

Matrix TestBench::upload(const HostMatrix& values, DType type) {
  const Matrix matrix = poisoned(values.rows, values.columns, type);
  overwrite(matrix, values);
  return matrix;
}

void TestBench::overwrite(const Matrix& target, const HostMatrix& values) {
  overwrite(static_cast<std::byte*>(target.data), encode(values.values, target.type));
}

HostMatrix TestBench::download(const Matrix& matrix) {
  const auto bytes = download(static_cast<const std::byte*>(matrix.data), matrix.bytes());
  HostMatrix host(matrix.rows, matrix.columns);
  convert(bytes.data(), matrix.type, host.values.data(), DType::kFloat32, host.values.size());
  return host;
}

}  // namespace sailfin::harness
