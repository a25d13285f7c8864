#include <gmock/gmock.h>

#include <algorithm>

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/host.h"
#include "backends/test_mesh.h"
#include "core/error.h"

namespace sailfin::harness {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using CpuMeshTest = MeshTest;

TEST_P(CpuMeshTest, RanksDivideTheThreads) {
  const int threads = cpu::default_thread_count();
  const auto describe = [](int sharers) { return create_cpu_device({0, sharers})->description(); };
  EXPECT_THAT(describe(1), HasSubstr(fmt::format(" {} thread", threads)));
  EXPECT_THAT(describe(2), HasSubstr(fmt::format(" {} thread", std::max(threads / 2, 1))));
  EXPECT_THAT(describe(threads + 1), HasSubstr(" 1 thread)"));
}

TEST_P(CpuMeshTest, OnlyGroupsThatSpanHostsUseGloo) {
  const auto transport = [](int hosts) {
    return TestMesh(GetParam(), options_for({2, 2}), hosts)[0].mesh->transport();
  };
  EXPECT_EQ(transport(1), "shared memory");
  EXPECT_EQ(transport(2), "shared memory and Gloo");
  EXPECT_EQ(transport(4), "Gloo");
}

TEST_P(CpuMeshTest, SumsAreInRankOrderOnAnyHostsAndAtAnySize) {
  for (const int hosts : {1, 2, 5}) {
    TestMesh mesh(GetParam(), options_for({1, 5}), hosts);
    for (const int rows : {1, 3, 40}) {
      std::vector<HostMatrix> partials = random_partials(mesh, rows, 4104);
      std::vector<float> expected(partials[0].values.size());
      for (HostMatrix& partial : partials) {
        // All bits of each value count, so that every sum rounds.
        for (float& value : partial.values) value /= 3;
        std::ranges::transform(expected, partial.values, expected.begin(), std::plus());
      }
      const SumCall call = upload_sum(mesh, partials, 0);
      mesh.run([&](TestRank& rank) {
        rank.mesh->tp_group()->add_norm(rank.context(), call.args[rank.index], false);
      });
      EXPECT_TRUE(download_sum(mesh, call, 0).values == expected) << hosts << " hosts, " << rows;
    }
  }
}

TEST_P(CpuMeshTest, ARowTravelsOnlyToItsDestinations) {
  const std::vector<std::int32_t> rows = {2, 0, 0};
  for (const int hosts : {1, 3}) {
    TestMesh mesh(GetParam(), options_for({3, 1}), hosts);
    std::vector<DispatchArgs> args;
    for (int rank = 0; rank < mesh.size(); ++rank) {
      TestBench& own = *mesh[rank].bench;
      args.push_back({{rows, own.upload(std::vector{destination_bit(1), destination_bit(2)})},
                      own.poisoned(2, 8, DType::kFloat32),
                      own.poisoned(2, 4, DType::kFloat32)});
    }
    mesh[0].bench->overwrite(args[0].hidden, HostMatrix(2, 8));
    mesh.run(
        [&](TestRank& rank) { rank.mesh->dp_group()->dispatch(rank.context(), args[rank.index]); });
    for (const int rank : {1, 2}) {
      const HostMatrix hidden = mesh[rank].bench->download(args[rank].hidden);
      EXPECT_EQ(count_finite({hidden.row(rank - 1), 8}), 8);
      EXPECT_EQ(count_finite({hidden.row(2 - rank), 8}), 0);
    }
  }
}

TEST_P(CpuMeshTest, AHostThatIsGoneIsNoticedAtOnce) {
  TestMesh mesh(GetParam(), options_for({1, 2}), 2);
  const SumCall call = upload_sum(mesh, random_partials(mesh, 40, 576));
  mesh.disconnect_from(1);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_THAT([&] { mesh[0].mesh->tp_group()->add_norm(mesh[0].context(), call.args[0], true); },
              ThrowsMessage<Error>(HasSubstr("between nodes")));
  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(2));
  EXPECT_THROW(mesh[0].mesh->check(), Error);
}

TEST_P(CpuMeshTest, RefusesRanksThatDoNotMakeUpTheMesh) {
  const std::vector local(2, &bench().device());
  EXPECT_THAT([&] { local[0]->connect(local, options_for({1, 3})); },
              ThrowsMessage<Error>(HasSubstr("2 of 3 ranks")));
  EXPECT_THAT([&] { local[0]->connect(local, options_for({1, 1})); },
              ThrowsMessage<Error>(HasSubstr("no ranks 0 to 1")));
}

INSTANTIATE_TEST_SUITE_P(Groups, CpuMeshTest, ::testing::Values(Backend{"cpu", DType::kFloat32}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::harness
