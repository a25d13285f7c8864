// Two hosts as two processes on one GPU. Each test starts itself again, once for each host.

#include <gmock/gmock.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "backends/open_device.h"
#include "backends/test_mesh.h"
#include "core/environment.h"
#include "core/error.h"

namespace sailfin::harness {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int kHosts = 2;
constexpr int kWidth = 2048;
constexpr unsigned kMostSeconds = 40;

class FolderRendezvous final : public Rendezvous {
 public:
  explicit FolderRendezvous(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void set(const std::string& key, const std::string& value) override {
    const std::string draft = path_of(key).string() + ".draft";
    std::ofstream(draft, std::ios::binary) << value;
    std::filesystem::rename(draft, path_of(key));
  }
  std::string get(const std::string& key) override {
    while (!std::filesystem::exists(path_of(key))) std::this_thread::sleep_for(milliseconds(5));
    std::ifstream file(path_of(key), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }
  std::string own_address() const override { return "127.0.0.1"; }

 private:
  std::filesystem::path path_of(const std::string& key) const {
    return folder_ / std::to_string(std::hash<std::string>()(key));
  }

  std::filesystem::path folder_;
};

/// Small whole numbers, whose sums are exact in any order. It adds up those of several owners.
HostMatrix pattern(int rows, int columns, int first_owner, int owners = 1) {
  HostMatrix matrix(rows, columns);
  for (int owner = first_owner; owner < first_owner + owners; ++owner) {
    for (std::size_t i = 0; i < matrix.values.size(); ++i)
      matrix.values[i] += (i + std::size_t{5} * owner) % 23;
  }
  return matrix;
}

/// Runs the work at once, and then from a graph. `reset` comes before each, and `check` after.
void run_both_ways(TestRank& rank, const std::function<void()>& reset,
                   const std::function<void()>& work, const std::function<void()>& check) {
  Stream& stream = rank.bench->stream();
  // Before any eager call, which could hide a connection that is made late.
  const auto graph = stream.capture(work);
  for (const bool is_eager : {false, true, false}) {
    reset();
    is_eager ? work() : rank.mesh->replay(stream, *graph);
    check();
  }
}

AddNormArgs make_sum(TestBench& own, int rows) {
  const auto matrix = [&] { return own.poisoned(rows, kWidth, own.type()); };
  return {matrix(), matrix(), {own.upload(std::vector(kWidth, 1.F)), 1}, matrix()};
}

void check_dp_rank(TestRank& rank, Group& group, int rows) {
  TestBench& own = *rank.bench;
  const AddNormArgs sum = make_sum(own, rows);
  std::vector<std::int64_t> widths(group.size, 101);
  widths.back() = 7;
  const int joined_rows = std::min(rows, 16);
  const JoinColumnsArgs join = {
      widths, own.upload(pattern(joined_rows, widths[group.rank], group.rank), DType::kFloat32),
      group.rank == 0 ? own.poisoned(joined_rows, 101 * group.size - 94, DType::kFloat32)
                      : Matrix()};
  std::vector<float> joined;
  for (int row = 0; row < joined_rows; ++row) {
    for (int owner = 0; owner < group.size; ++owner) {
      const HostMatrix part = pattern(joined_rows, widths[owner], owner);
      joined.insert(joined.end(), part.row(row), part.row(row + 1));
    }
  }
  const std::span values(own.poisoned<std::int32_t>(rows), rows);
  run_both_ways(
      rank,
      [&] {
        own.overwrite(sum.partial.matrix(), pattern(rows, kWidth, group.rank));
        own.stream().zero(sum.residual.data, sum.residual.bytes());
        own.poison(join.output.data, join.output.bytes());
        own.overwrite(values.data(), std::vector(rows, 9 + group.rank));
      },
      [&] {
        group.add_norm(rank.context(), sum, false);
        group.join_columns(rank.context(), join);
        group.broadcast(rank.context(), values);
      },
      [&] {
        EXPECT_TRUE(own.download(sum.residual).values ==
                    pattern(rows, kWidth, 0, group.size).values);
        EXPECT_EQ(count_finite(own.download(sum.output.matrix()).values), rows * kWidth);
        EXPECT_TRUE(group.rank > 0 || own.download(join.output).values == joined);
        EXPECT_EQ(own.download(values.data(), rows), std::vector(rows, 9));
      });
}

/// For two DP ranks, whose rows are all bound for both.
void check_place(TestRank& rank, Group& group, const std::vector<std::int32_t>& rows) {
  TestBench& own = *rank.bench;
  const int total = rows[0] + rows[1];
  const int first = group.rank * rows[0];
  const int count = rows[group.rank];
  const SharedTokens tokens = {rows, own.poisoned<std::int32_t>(total)};
  const DispatchArgs dispatch = {tokens, own.poisoned(total, kWidth, own.type()),
                                 own.poisoned(total, 7, DType::kFloat32)};
  const CombineArgs combine = {tokens, own.poisoned(total, kWidth, own.type()),
                               own.poisoned(count, kWidth, own.type())};
  const auto own_part = [&](const HostMatrix& all) {
    HostMatrix part(count, all.columns);
    part.values.assign(all.row(first), all.row(first + count));
    return part;
  };
  run_both_ways(
      rank,
      [&] {
        for (const Matrix& matrix : {dispatch.hidden, dispatch.logits}) {
          own.poison(matrix.data, matrix.bytes());
          own.overwrite(matrix.slice(first, count), own_part(pattern(total, matrix.columns, 3)));
        }
        own.poison(tokens.destinations, total * sizeof(std::int32_t));
        own.overwrite(tokens.destinations + first, std::vector(count, 3));
        own.overwrite(combine.partials, pattern(total, kWidth, group.rank));
        own.poison(combine.output.data, combine.output.bytes());
      },
      [&] {
        group.dispatch(rank.context(), dispatch);
        group.combine(rank.context(), combine);
      },
      [&] {
        EXPECT_TRUE(own.download(dispatch.hidden).values == pattern(total, kWidth, 3).values);
        EXPECT_TRUE(own.download(dispatch.logits).values == pattern(total, 7, 3).values);
        EXPECT_EQ(own.download(tokens.destinations, total), std::vector(total, 3));
        EXPECT_TRUE(own.download(combine.output).values ==
                    own_part(pattern(total, kWidth, 0, 2)).values);
      });
}

class NcclTest : public MeshTest {
 protected:
  using Work = std::function<void(TestRank&)>;

  static void run_on_two_hosts(const MeshOptions& options, const Work& work) {
    if (const auto host = environment_variable("SAILFIN_TEST_HOST"))
      return be_host(std::stoi(*host), options, work);
    std::string folder = ::testing::TempDir() + "nccl-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    for (const pid_t process : {start_host(0, folder), start_host(1, folder)}) {
      int status = -1;
      waitpid(process, &status, 0);
      EXPECT_EQ(status, 0);
    }
    std::filesystem::remove_all(folder);
  }

 private:
  static pid_t start_host(int host, const std::string& folder) {
    const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
    std::vector<std::string> words = {
        "env",
        fmt::format("SAILFIN_TEST_HOST={}", host),
        "SAILFIN_TEST_FOLDER=" + folder,
        fmt::format("NCCL_HOSTID=host{}", host),
        "NCCL_SOCKET_IFNAME=lo",
        "NCCL_IB_DISABLE=1",
        std::filesystem::read_symlink("/proc/self/exe"),
        "--gtest_brief=1",
        fmt::format("--gtest_filter={}.{}", test->test_suite_name(), test->name())};
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    pid_t process = 0;
    if (posix_spawnp(&process, "env", nullptr, nullptr, arguments.data(), environ) != 0)
      fail("a host did not start");
    return process;
  }

  static void be_host(int host, MeshOptions options, const Work& work) {
    alarm(kMostSeconds);
    FolderRendezvous rendezvous(*environment_variable("SAILFIN_TEST_FOLDER"));
    const int count = options.ranks() / kHosts;
    options.rendezvous = &rendezvous;
    options.first_local_rank = host * count;
    std::vector<TestRank> ranks(count);
    std::vector<Device*> devices;
    for (TestRank& rank : ranks) {
      rank.index = options.first_local_rank + devices.size();
      rank.device = open_cuda_device({0, count});
      rank.bench = std::make_unique<TestBench>(*rank.device, options.type);
      devices.push_back(rank.device.get());
    }
    const auto meshes = devices[0]->connect(devices, options);
    std::vector<std::future<void>> threads(count);
    for (int i = 0; i < count; ++i) {
      ranks[i].mesh = meshes[i].get();
      threads[i] = std::async(std::launch::async, work, std::ref(ranks[i]));
    }
    for (std::future<void>& thread : threads) thread.get();
    rendezvous.set(fmt::format("done {}", host), "");
    rendezvous.get(fmt::format("done {}", 1 - host));
  }
};

TEST_P(NcclTest, ATpGroupSpansHosts) {
  run_on_two_hosts(options_for({1, 2}), [](TestRank& rank) {
    EXPECT_EQ(rank.mesh->transport(), "NCCL");
    for (const int rows : {1, 320}) check_dp_rank(rank, *rank.mesh->tp_group(), rows);
    rank.mesh->check();
  });
}

TEST_P(NcclTest, EachHostHasATpGroup) {
  run_on_two_hosts(options_for({2, 2}), [](TestRank& rank) {
    EXPECT_EQ(rank.mesh->transport(), "peer memory and NCCL");
    for (const auto& rows : {std::vector{3, 300}, {5, 0}, {0, 1}}) {
      check_dp_rank(rank, *rank.mesh->tp_group(), 4);
      check_place(rank, *rank.mesh->dp_group(), rows);
    }
    rank.mesh->check();
  });
}

TEST_P(NcclTest, AHostThatStaysAwayEndsAGraphInAnError) {
  MeshOptions options = options_for({1, 2});
  options.patience = milliseconds(500);
  run_on_two_hosts(options, [](TestRank& rank) {
    if (rank.index == 1) return;
    const AddNormArgs sum = make_sum(*rank.bench, 2);
    Stream& stream = rank.bench->stream();
    const auto graph =
        stream.capture([&] { rank.mesh->tp_group()->add_norm(rank.context(), sum, false); });
    const auto start = steady_clock::now();
    rank.mesh->replay(stream, *graph);
    stream.synchronize();
    EXPECT_LT(steady_clock::now() - start, std::chrono::seconds(3));
    EXPECT_THAT([&] { rank.mesh->check(); }, ThrowsMessage<Error>(HasSubstr("waited for 0.5 s")));
  });
}

TEST_P(NcclTest, AbortEndsAWait) {
  run_on_two_hosts(options_for({1, 2}), [](TestRank& rank) {
    if (rank.index == 1) return;
    const AddNormArgs sum = make_sum(*rank.bench, 2);
    const auto start = steady_clock::now();
    const std::jthread aborter([&] {
      std::this_thread::sleep_for(milliseconds(300));
      rank.mesh->abort();
    });
    rank.mesh->tp_group()->add_norm(rank.context(), sum, false);
    rank.bench->stream().synchronize();
    EXPECT_LT(steady_clock::now() - start, std::chrono::seconds(3));
    EXPECT_THROW(rank.mesh->tp_group()->add_norm(rank.context(), sum, false), Error);
  });
}

TEST_P(NcclTest, ExplainsWhyItRefusesTwoRanksOnOneGpu) {
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  EXPECT_THAT([] { TestMesh(GetParam(), options_for({1, 2}), kHosts); },
              ThrowsMessage<Error>(HasSubstr("NCCL_HOSTID")));
}

INSTANTIATE_TEST_SUITE_P(Groups, NcclTest, ::testing::Values(Backend{"cuda", DType::kBFloat16}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::harness
