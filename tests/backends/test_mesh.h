#pragma once

// The ranks of a mesh as threads of a test, all on one processor.

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backends/harness.h"
#include "ops/mesh.h"

namespace sailfin::harness {

/// For hosts that are parts of this process, and meet on the loopback interface.
class MemoryRendezvous final : public Rendezvous {
 public:
  void set(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key) override;
  std::string own_address() const override { return "127.0.0.1"; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

struct TestRank {
  int index = 0;
  std::unique_ptr<Device> device;
  std::unique_ptr<TestBench> bench;
  std::unique_ptr<Stream> side_stream;
  Mesh* mesh = nullptr;

  // Collectives need no workspace.
  Context context() const { return {.stream = &bench->stream()}; }
  Context side_context() const { return {.stream = side_stream.get()}; }
};

/// Allocate and upload before run(), and download after it: on a GPU that ranks share, these could
/// wait for a collective that waits for the caller.
class TestMesh {
 public:
  using Work = std::function<void(TestRank&)>;

  /// The ranks are divided evenly among the hosts.
  TestMesh(const Backend& backend, MeshOptions options, int hosts);

  int size() const { return options.ranks(); }
  TestRank& operator[](int rank) { return ranks_[rank]; }
  /// The ranks of the mesh that are in a group with this one.
  std::vector<int> dp_rank_of(int rank) const;
  std::vector<int> place_of(int rank) const;

  /// Runs the work on a thread for each rank, waits for what it queued, and checks the mesh.
  /// Returns the message of each rank's Error, or an empty one.
  std::vector<std::string> try_run(const Work& work);
  /// Throws Error if any rank does.
  void run(const Work& work);
  /// Destroys the meshes from this rank on, as the end of their host's process would.
  void disconnect_from(int rank) { meshes_.resize(rank); }

  const MeshOptions options;

 private:
  void connect(int hosts);

  std::vector<TestRank> ranks_;
  std::vector<std::unique_ptr<Mesh>> meshes_;
};

struct Layout {
  int dp_size = 1;
  int tp_size = 1;
};

std::ostream& operator<<(std::ostream& stream, const Layout& layout);

/// One call of Group::add_norm. The ranks of a TP group start with the same residual.
struct SumCall {
  // For each rank of the mesh.
  std::vector<HostMatrix> partials;
  std::vector<HostMatrix> residuals;
  std::vector<AddNormArgs> args;

  HostMatrix scale;
};

class MeshTest : public OpTest {
 protected:
  /// "cpu_gloo" is the CPU with the ranks on several hosts.
  static bool spans_hosts() { return GetParam().device == "cpu_gloo"; }
  static MeshOptions options_for(Layout layout);
  static TestMesh connect(const MeshOptions& options);

  std::vector<HostMatrix> random_partials(const TestMesh& mesh, int rows, int width);
  SumCall upload_sum(TestMesh& mesh, std::vector<HostMatrix> partials, float residual_bound = 1);
  /// Checks the norm, and that a TP group's ranks have the same bits. Returns the rank's residual.
  HostMatrix download_sum(TestMesh& mesh, const SumCall& call, int rank);
  /// The same for all ranks, and their sums have lost nothing.
  void expect_exact_sum(TestMesh& mesh, const SumCall& call);
};

std::vector<Backend> mesh_backends();

}  // namespace sailfin::harness

#define SAILFIN_ON_ALL_TRANSPORTS(suite)                                        \
  INSTANTIATE_TEST_SUITE_P(Groups, suite, ::testing::ValuesIn(mesh_backends()), \
                           ::testing::PrintToStringParamName())
