#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

#include "backends/sum_leaving_experts.h"
#include "backends/test_mesh.h"
#include "core/error.h"

namespace sailfin::harness {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;
using ::testing::Each;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr Layout kLayouts[] = {{1, 2}, {1, 3}, {1, 4}, {1, 8}, {2, 2}};

void add_norm(const TestRank& rank, const SumCall& call) {
  rank.mesh->tp_group()->add_norm(rank.context(), call.args[rank.index], false);
}

class GroupTest : public MeshTest {
 protected:
  SumCall make_sum(TestMesh& mesh, int rows, int width) {
    return upload_sum(mesh, random_partials(mesh, rows, width));
  }

  static std::vector<std::unique_ptr<Event>> make_events(TestMesh& mesh) {
    std::vector<std::unique_ptr<Event>> events(mesh.size());
    for (int rank = 0; rank < mesh.size(); ++rank) events[rank] = mesh[rank].device->create_event();
    return events;
  }

  void check_join(TestMesh& mesh, int rows, const std::vector<std::int64_t>& widths) {
    const std::int64_t total = std::reduce(widths.begin(), widths.end());
    std::vector<HostMatrix> inputs;
    std::vector<JoinColumnsArgs> args;
    for (int rank = 0; rank < mesh.size(); ++rank) {
      const int place = rank % mesh.options.tp_size;
      TestBench& own = *mesh[rank].bench;
      inputs.push_back(random().matrix(rows, widths[place], DType::kFloat32));
      args.push_back(
          {.widths = widths,
           .input = own.upload(inputs.back(), DType::kFloat32),
           .output = place == 0 ? own.poisoned(rows, total, DType::kFloat32) : Matrix()});
    }
    mesh.run([&](TestRank& rank) {
      rank.mesh->tp_group()->join_columns(rank.context(), args[rank.index]);
    });
    for (int first = 0; first < mesh.size(); first += mesh.options.tp_size) {
      std::vector<float> expected;
      for (int row = 0; row < rows; ++row) {
        for (const int rank : mesh.dp_rank_of(first)) {
          expected.insert(expected.end(), inputs[rank].row(row), inputs[rank].row(row + 1));
        }
      }
      EXPECT_TRUE(mesh[first].bench->download(args[first].output).values == expected) << rows;
    }
  }
};

TEST_P(GroupTest, EachRankKnowsItsPlaces) {
  for (const Layout layout : {Layout{1, 2}, {3, 1}, {2, 3}}) {
    TestMesh mesh = connect(options_for(layout));
    const auto place_in = [](const Group* group) {
      return group != nullptr ? std::pair(group->rank, group->size) : std::pair(0, 1);
    };
    for (int rank = 0; rank < mesh.size(); ++rank) {
      Mesh& own = *mesh[rank].mesh;
      EXPECT_EQ(own.tp_group() == nullptr, layout.tp_size == 1);
      EXPECT_EQ(own.dp_group() == nullptr, layout.dp_size == 1);
      EXPECT_EQ(place_in(own.tp_group()), std::pair(rank % layout.tp_size, layout.tp_size));
      EXPECT_EQ(place_in(own.dp_group()), std::pair(rank / layout.tp_size, layout.dp_size));
    }
  }
}

TEST_P(GroupTest, AddNormSumsSmallAndLargeMessages) {
  for (const Layout layout : kLayouts) {
    TestMesh mesh = connect(options_for(layout));
    std::vector<std::pair<int, int>> shapes = {{1, 8}, {5, 576}, {2, 4104}, {301, 1000}};
    if (bench().takes_any_shape()) shapes.insert(shapes.end(), {{3, 17}, {101, 99}});
    for (const auto& [rows, width] : shapes) {
      SCOPED_TRACE(::testing::Message() << layout << ", " << rows << " x " << width);
      const SumCall call = make_sum(mesh, rows, width);
      mesh.run([&](TestRank& rank) { add_norm(rank, call); });
      expect_exact_sum(mesh, call);
    }
  }
}

/// Each rank overwrites its one partial as soon as a call has run, and some ranks dawdle.
TEST_P(GroupTest, ManyCallsInARowReuseTheirMemory) {
  constexpr int kWidth = 264;
  constexpr int kMostRows = 70;
  for (const Layout layout : kLayouts) {
    SCOPED_TRACE(layout);
    TestMesh mesh = connect(options_for(layout));
    const SumCall reused = make_sum(mesh, kMostRows, kWidth);
    std::vector<SumCall> calls(40);
    for (SumCall& call : calls) {
      call = make_sum(mesh, random().chance(0.8) ? random().integer(1, 4) : kMostRows, kWidth);
    }
    mesh.run([&](TestRank& rank) {
      Random delays(rank.index);
      for (const SumCall& call : calls) {
        if (delays.chance(0.1)) std::this_thread::sleep_for(milliseconds(1));
        AddNormArgs args = call.args[rank.index];
        const Matrix own = args.partial.matrix();
        void* const memory = reused.args[rank.index].partial.matrix().data;
        rank.bench->stream().copy(memory, own.data, own.bytes());
        args.partial = Matrix{memory, own.type, own.rows, own.columns};
        rank.mesh->tp_group()->add_norm(rank.context(), args, false);
      }
    });
    for (const SumCall& call : calls) expect_exact_sum(mesh, call);
  }
}

TEST_P(GroupTest, EventsOrderASideStreamBothWays) {
  for (const Layout layout : kLayouts) {
    SCOPED_TRACE(layout);
    TestMesh mesh = connect(options_for(layout));
    SumCall call = make_sum(mesh, 200, 576);
    const SumCall memory = make_sum(mesh, 200, 576);
    const auto ready = make_events(mesh);
    const auto done = make_events(mesh);
    mesh.run([&](TestRank& rank) {
      const AddNormArgs& own = call.args[rank.index];
      AddNormArgs args = own;
      args.partial = memory.args[rank.index].partial;
      args.output = memory.args[rank.index].output;
      Stream& stream = rank.bench->stream();
      stream.copy(args.partial.matrix().data, own.partial.matrix().data, own.residual.bytes());
      stream.record(*ready[rank.index]);
      rank.side_stream->wait(*ready[rank.index]);
      rank.mesh->tp_group()->add_norm(rank.side_context(), args, false);
      rank.side_stream->record(*done[rank.index]);
      stream.wait(*done[rank.index]);
      stream.copy(own.output.matrix().data, args.output.matrix().data, own.residual.bytes());
    });
    expect_exact_sum(mesh, call);
  }
}

TEST_P(GroupTest, ASideStreamRunsBesideItsCaller) {
  if (bench().planner().is_asynchronous()) GTEST_SKIP() << "a call may wait for the other ranks";
  TestMesh mesh = connect(options_for({1, 2}));
  const SumCall call = make_sum(mesh, 3, 64);
  const auto done = make_events(mesh);
  mesh[0].mesh->tp_group()->add_norm(mesh[0].side_context(), call.args[0], false);
  mesh[0].side_stream->record(*done[0]);
  EXPECT_FALSE(done[0]->is_done());
  add_norm(mesh[1], call);
  done[0]->wait();
  EXPECT_TRUE(done[0]->is_done());
  expect_exact_sum(mesh, call);
}

TEST_P(GroupTest, AGraphReplaysItsCollectives) {
  if (!bench().planner().is_asynchronous()) GTEST_SKIP() << "this device has no graphs";
  for (const Layout layout : kLayouts) {
    SCOPED_TRACE(layout);
    TestMesh mesh = connect(options_for(layout));
    SumCall call = make_sum(mesh, 5, 576);
    std::vector<std::unique_ptr<Graph>> graphs(mesh.size());
    mesh.run([&](TestRank& rank) {
      graphs[rank.index] = rank.bench->stream().capture([&] { add_norm(rank, call); });
    });
    for (int replay = 0; replay < 3; ++replay) {
      call.partials = random_partials(mesh, 5, 576);
      for (int rank = 0; rank < mesh.size(); ++rank) {
        mesh[rank].bench->overwrite(call.args[rank].partial.matrix(), call.partials[rank]);
        mesh[rank].bench->overwrite(call.args[rank].residual, call.residuals[rank]);
      }
      mesh.run(
          [&](TestRank& rank) { rank.mesh->replay(rank.bench->stream(), *graphs[rank.index]); });
      expect_exact_sum(mesh, call);
    }
  }
}

TEST_P(GroupTest, JoinsColumnsOfUnevenOddWidths) {
  for (const Layout layout : kLayouts) {
    SCOPED_TRACE(layout);
    TestMesh mesh = connect(options_for(layout));
    for (const int rows : {1, 16}) {
      std::vector<std::int64_t> widths(layout.tp_size, 1);
      for (int i = 1; i < layout.tp_size; ++i) widths[i] = 2 * random().integer(1, 1000) + 1;
      check_join(mesh, rows, widths);
      std::ranges::reverse(widths);
      check_join(mesh, rows, widths);
    }
  }
}

TEST_P(GroupTest, BroadcastsTheFirstRanksValues) {
  for (const Layout layout : kLayouts) {
    TestMesh mesh = connect(options_for(layout));
    for (const int count : {1, 13}) {
      std::vector<std::vector<std::int32_t>> values(mesh.size(), std::vector<std::int32_t>(count));
      std::vector<std::int32_t*> memory(mesh.size());
      for (int rank = 0; rank < mesh.size(); ++rank) {
        std::iota(values[rank].begin(), values[rank].end(), 100 * rank - 5);
        memory[rank] = mesh[rank].bench->upload(values[rank]);
      }
      mesh.run([&](TestRank& rank) {
        rank.mesh->tp_group()->broadcast(rank.context(), std::span(memory[rank.index], count));
      });
      for (int rank = 0; rank < mesh.size(); ++rank) {
        EXPECT_EQ(mesh[rank].bench->download(memory[rank], count), values[mesh.dp_rank_of(rank)[0]])
            << layout << ", rank " << rank;
      }
    }
  }
}

TEST_P(GroupTest, RefusesAPendingSumAndGoesOn) {
  TestMesh mesh = connect(options_for({1, 2}));
  const SumCall call = make_sum(mesh, 2, 64);
  const SumLeavingExperts experts;
  AddNormArgs pending = call.args[0];
  pending.partial = Partial(pending.partial.matrix(), experts);
  EXPECT_THROW(mesh[0].mesh->tp_group()->add_norm(mesh[0].context(), pending, false), Error);
  mesh.run([&](TestRank& rank) { add_norm(rank, call); });
  expect_exact_sum(mesh, call);
}

TEST_P(GroupTest, NoRowsIsNoWork) {
  TestMesh mesh = connect(options_for({2, 2}));
  const SumCall empty = make_sum(mesh, 0, 64);
  const SumCall call = make_sum(mesh, 2, 64);
  const std::vector<std::int64_t> widths = {3, 5};
  const std::vector<std::int32_t> rows = {0, 0};
  mesh.run([&](TestRank& rank) {
    const Matrix none = empty.args[rank.index].partial.matrix();
    add_norm(rank, empty);
    rank.mesh->tp_group()->join_columns(
        rank.context(), {.widths = widths, .input = {.columns = widths[rank.index % 2]}});
    rank.mesh->tp_group()->broadcast(rank.context(), {});
    rank.mesh->dp_group()->dispatch(rank.context(), {{rows}, none, {.columns = 8}});
    rank.mesh->dp_group()->combine(rank.context(), {{rows}, none, none});
    add_norm(rank, call);
  });
  expect_exact_sum(mesh, call);
}

TEST_P(GroupTest, OutlastsAnIdlenessLongerThanItsPatience) {
  if (GetParam().type == DType::kFloat16) GTEST_SKIP() << "the type makes no difference";
  MeshOptions options = options_for({1, 2});
  options.patience = milliseconds(500);
  TestMesh mesh = connect(options);
  const SumCall before = make_sum(mesh, 2, 64);
  const SumCall after = make_sum(mesh, 2, 64);
  mesh.run([&](TestRank& rank) { add_norm(rank, before); });
  // Gloo's longest timeout, that for connecting, is five times the patience.
  std::this_thread::sleep_for((spans_hosts() ? 6 : 2) * options.patience);
  mesh.run([&](TestRank& rank) { add_norm(rank, after); });
  expect_exact_sum(mesh, after);
}

TEST_P(GroupTest, AMissingRankEndsInAnError) {
  for (const bool is_on_side : {false, true}) {
    MeshOptions options = options_for({1, 3});
    options.patience = milliseconds(200);
    TestMesh mesh = connect(options);
    const SumCall call = make_sum(mesh, is_on_side ? 200 : 2, 576);
    const auto start = steady_clock::now();
    const std::vector<std::string> errors = mesh.try_run([&](TestRank& rank) {
      if (rank.index == 1) return;
      rank.mesh->tp_group()->add_norm(is_on_side ? rank.side_context() : rank.context(),
                                      call.args[rank.index], false);
    });
    EXPECT_GE(steady_clock::now() - start, options.patience);
    EXPECT_LT(steady_clock::now() - start, std::chrono::seconds(3));
    for (const int rank : {0, 2}) {
      EXPECT_NE(errors[rank], "");
      EXPECT_THROW(mesh[rank].mesh->check(), Error);
      if (GetParam().device == "cpu") {
        EXPECT_THAT(errors[rank], ::testing::StartsWith("rank 1 did not join"));
      }
    }
    EXPECT_THAT(mesh.try_run([&](TestRank& rank) { add_norm(rank, call); }), Each(Not(IsEmpty())));
  }
}

/// The ranks of the second half stay away. Across hosts, they are the other host.
TEST_P(GroupTest, AbortEndsAllWaitsOfAHost) {
  TestMesh mesh = connect(options_for({1, 4}));
  const SumCall call = make_sum(mesh, 2, 576);
  const auto done = make_events(mesh);
  const auto start = steady_clock::now();
  const std::jthread aborter([&] {
    std::this_thread::sleep_for(milliseconds(100));
    mesh[0].mesh->abort();
  });
  const std::vector<std::string> errors = mesh.try_run([&](TestRank& rank) {
    if (rank.index == 0) add_norm(rank, call);
    if (rank.index != 1) return;
    rank.mesh->tp_group()->add_norm(rank.side_context(), call.args[1], false);
    rank.side_stream->record(*done[1]);
    done[1]->wait();
    EXPECT_TRUE(rank.device->planner().is_asynchronous()) << "the side stream's error was lost";
  });
  EXPECT_LT(steady_clock::now() - start, std::chrono::seconds(2));
  for (const int rank : {0, 1}) {
    EXPECT_NE(errors[rank], "");
    EXPECT_THROW(add_norm(mesh[rank], call), Error);
  }
}

/// It strikes anywhere in a stream of large messages.
TEST_P(GroupTest, AbortEndsRanksThatAreBusy) {
  for (int attempt = 0; attempt < 4; ++attempt) {
    TestMesh mesh = connect(options_for({1, 2}));
    const SumCall call = upload_sum(mesh, std::vector(2, HostMatrix(320, 4104)), 0);
    const auto start = steady_clock::now();
    const std::jthread aborter([&] {
      std::this_thread::sleep_for(milliseconds(20 + 3 * attempt));
      for (int rank = 0; rank < mesh.size(); ++rank) mesh[rank].mesh->abort();
    });
    const std::vector<std::string> errors = mesh.try_run([&](TestRank& rank) {
      while (steady_clock::now() - start < mesh.options.patience) {
        add_norm(rank, call);
        rank.bench->stream().synchronize();
      }
    });
    EXPECT_LT(steady_clock::now() - start, std::chrono::seconds(2));
    EXPECT_THAT(errors, Each(Not(IsEmpty())));
  }
}

SAILFIN_ON_ALL_TRANSPORTS(GroupTest);

}  // namespace
}  // namespace sailfin::harness
