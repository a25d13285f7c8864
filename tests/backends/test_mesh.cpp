#include "backends/test_mesh.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <thread>
#include <utility>

#include "backends/cpu/cpu_device.h"
#include "backends/open_device.h"
#include "core/error.h"

namespace sailfin::harness {
namespace {

constexpr std::chrono::seconds kPatience{10};
constexpr float kEpsilon = 1e-5F;

}  // namespace

void MemoryRendezvous::set(const std::string& key, const std::string& value) {
  const std::lock_guard lock(mutex_);
  EXPECT_TRUE(values_.emplace(key, value).second) << key << " was set twice";
  changed_.notify_all();
}

std::string MemoryRendezvous::get(const std::string& key) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kPatience, [&] { return values_.contains(key); })) {
    fail("no host set {}", key);
  }
  return values_[key];
}

TestMesh::TestMesh(const Backend& backend, MeshOptions mesh_options, int hosts)
    : options(std::move(mesh_options)), ranks_(size()), meshes_(size()) {
  const DevicePlace place = {0, size()};
  for (int index = 0; index < size(); ++index) {
    TestRank& rank = ranks_[index];
    rank.index = index;
    rank.device =
        backend.device.starts_with("cuda") ? open_cuda_device(place) : create_cpu_device(place);
    rank.device->attach_thread();
    rank.bench = std::make_unique<TestBench>(*rank.device, backend.type);
    rank.side_stream = rank.device->create_side_stream();
  }
  connect(hosts);
}

void TestMesh::connect(int hosts) {
  MemoryRendezvous rendezvous;
  const auto connect_host = [&](int host) {
    MeshOptions own = options;
    own.first_local_rank = size() * host / hosts;
    if (hosts > 1) own.rendezvous = &rendezvous;
    std::vector<Device*> local;
    for (int rank = own.first_local_rank; rank < size() * (host + 1) / hosts; ++rank) {
      local.push_back(ranks_[rank].device.get());
    }
    local.front()->attach_thread();
    std::ranges::move(local.front()->connect(local, own), &meshes_[own.first_local_rank]);
  };
  std::vector<std::future<void>> connections(hosts);
  for (int host = 0; host < hosts; ++host) {
    connections[host] = std::async(std::launch::async, connect_host, host);
  }
  for (std::future<void>& connection : connections) connection.get();
  for (TestRank& rank : ranks_) rank.mesh = meshes_[rank.index].get();
}

std::vector<int> TestMesh::dp_rank_of(int rank) const {
  std::vector<int> ranks(options.tp_size);
  for (int i = 0; i < options.tp_size; ++i) ranks[i] = rank - rank % options.tp_size + i;
  return ranks;
}

std::vector<int> TestMesh::place_of(int rank) const {
  std::vector<int> ranks(options.dp_size);
  for (int i = 0; i < options.dp_size; ++i) ranks[i] = i * options.tp_size + rank % options.tp_size;
  return ranks;
}

std::vector<std::string> TestMesh::try_run(const Work& work) {
  for (const TestRank& rank : ranks_) rank.bench->stream().synchronize();
  std::vector<std::string> errors(size());
  const auto serve = [&](TestRank& rank) {
    try {
      rank.device->attach_thread();
      work(rank);
      rank.side_stream->synchronize();
      rank.bench->stream().synchronize();
      rank.mesh->check();
    } catch (const Error& error) {
      errors[rank.index] = error.what();
    }
  };
  std::vector<std::thread> threads(size());
  for (TestRank& rank : ranks_) threads[rank.index] = std::thread(serve, std::ref(rank));
  for (std::thread& thread : threads) thread.join();
  return errors;
}

void TestMesh::run(const Work& work) {
  for (const std::string& error : try_run(work)) {
    if (!error.empty()) fail("{}", error);
  }
}

std::ostream& operator<<(std::ostream& stream, const Layout& layout) {
  return stream << layout.dp_size << " DP ranks of " << layout.tp_size;
}

MeshOptions MeshTest::options_for(Layout layout) {
  return {.dp_size = layout.dp_size,
          .tp_size = layout.tp_size,
          .name = "test",
          .type = GetParam().type,
          .limits = {.rows = 320, .sequences = 16},
          .hidden = 4104,
          .vocab_size = 16384,
          .patience = kPatience};
}

TestMesh MeshTest::connect(const MeshOptions& options) {
  const int hosts = options.ranks() % 2 == 0 ? 2 : options.ranks();
  return {GetParam(), options, spans_hosts() ? hosts : 1};
}

std::vector<HostMatrix> MeshTest::random_partials(const TestMesh& mesh, int rows, int width) {
  std::vector<HostMatrix> partials(mesh.size());
  for (HostMatrix& partial : partials) {
    partial = random().matrix(rows, width, bench().activation_type());
  }
  return partials;
}

SumCall MeshTest::upload_sum(TestMesh& mesh, std::vector<HostMatrix> partials,
                             float residual_bound) {
  const DType type = bench().activation_type();
  const std::int64_t rows = partials.front().rows;
  const std::int64_t width = partials.front().columns;
  SumCall call = {.partials = std::move(partials),
                  .scale = random().matrix(1, width, DType::kFloat32, 2)};
  for (int rank = 0; rank < mesh.size(); ++rank) {
    call.residuals.push_back(rank == mesh.dp_rank_of(rank).front()
                                 ? random().matrix(rows, width, type, residual_bound)
                                 : call.residuals.back());
    TestBench& own = *mesh[rank].bench;
    call.args.push_back({.partial = own.upload(call.partials[rank], type),
                         .residual = own.upload(call.residuals[rank], type),
                         .norm = {own.upload(call.scale.values), kEpsilon},
                         .output = own.poisoned(rows, width, type)});
  }
  return call;
}

HostMatrix MeshTest::download_sum(TestMesh& mesh, const SumCall& call, int rank) {
  HostMatrix sums = mesh[rank].bench->download(call.args[rank].residual);
  const HostMatrix output = mesh[rank].bench->download(call.args[rank].output.matrix());
  for (const int peer : mesh.dp_rank_of(rank)) {
    EXPECT_TRUE(mesh[peer].bench->download(call.args[peer].residual).values == sums.values &&
                mesh[peer].bench->download(call.args[peer].output.matrix()).values == output.values)
        << "ranks " << rank << " and " << peer << " differ, or have NaN";
  }
  // The norm may have read the sum before it was rounded.
  const DType type = bench().activation_type();
  const double relative_error = 3 * unit_roundoff(type) + summation_error(sums.columns, 1);
  Comparison comparison;
  for (int row = 0; row < sums.rows; ++row) {
    double squares = 0;
    for (const double sum : std::span(sums.row(row), sums.columns)) squares += sum * sum;
    const double factor = 1 / std::sqrt(squares / sums.columns + kEpsilon);
    for (int i = 0; i < sums.columns; ++i) {
      const double gain = factor * call.scale.values[i];
      const double value = sums.row(row)[i] * gain;
      const double least = smallest_step(type) * (1 + std::abs(gain));
      comparison.check(output, row, i, {value, relative_error * std::abs(value) + least});
    }
  }
  return sums;
}

void MeshTest::expect_exact_sum(TestMesh& mesh, const SumCall& call) {
  const DType type = bench().activation_type();
  Comparison comparison;
  for (int first = 0; first < mesh.size(); first += mesh.options.tp_size) {
    const HostMatrix actual = download_sum(mesh, call, first);
    for (int row = 0; row < actual.rows; ++row) {
      for (int i = 0; i < actual.columns; ++i) {
        double sum = 0;
        double magnitude = 0;
        for (int rank = first; rank < first + mesh.options.tp_size; ++rank) {
          sum += call.partials[rank].row(row)[i];
          magnitude += std::abs(call.partials[rank].row(row)[i]);
        }
        const double total = sum + call.residuals[first].row(row)[i];
        const double tolerance = summation_error(mesh.options.tp_size, magnitude) +
                                 rounding_error(type, sum) + rounding_error(type, total);
        comparison.check(actual, row, i, {total, tolerance});
      }
    }
  }
}

std::vector<Backend> mesh_backends() {
  return {{"cpu", DType::kFloat32},      {"cpu", DType::kFloat16},  {"cpu", DType::kBFloat16},
          {"cpu_gloo", DType::kFloat32}, {"cuda", DType::kFloat16}, {"cuda", DType::kBFloat16}};
}

}  // namespace sailfin::harness
