// What only a GPU's collectives have: kernels that spin, graphs with two streams, and budgets.

#include <gmock/gmock.h>

#include <array>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <future>
#include <iostream>
#include <random>
#include <thread>

#include "backends/open_device.h"
#include "backends/test_mesh.h"
#include "core/error.h"

namespace sailfin::harness {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int kSideBudget = 16;

/// The back end would be too late to ask for this: other tests start CUDA with a GPU to themselves.
[[maybe_unused]] const int kAskedForQueues = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

std::vector<std::byte> bytes_of(TestBench& bench, const Matrix& matrix) {
  return bench.download(static_cast<const std::byte*>(matrix.data), matrix.bytes());
}

/// With random values.
std::unique_ptr<Weight> make_square_weight(TestBench& bench, int width, bool is_fp8) {
  const HostMatrix values = Random(7).matrix(is_fp8 ? 0 : width, width, bench.type(), 0.05F);
  const std::vector<std::byte> bytes = encode(values.values, bench.type());
  WeightSource source = {.parts = {{bytes.data(), bench.type(), is_fp8 ? 64 : width}},
                         .columns = width,
                         .type = bench.type()};
  if (is_fp8) {
    source.quantized = {.coding = Coding::kE4M3,
                        .group_size = width,
                        .scales = std::vector(64, 1.F),
                        .input_scheme = InputScheme::kFp8PerToken};
  }
  return bench.ops().pack_weight(bench.stream(), source);
}

/// One rank of a model in two halves: each multiplies while the other's collectives run beside it.
class OverlappedModel {
 public:
  static constexpr int kWidth = 1024;
  static constexpr std::int64_t kMostRows = 320;

  OverlappedModel(TestRank& rank, int dp_size)
      : rank_(rank),
        dp_size_(dp_size),
        bench_(*rank.bench),
        context_(bench_.context({.limits = {kMostRows, 16}, .widest_layer = kWidth})),
        weight_(make_square_weight(bench_, kWidth, false)),
        start_(bench_.upload(Random(rank.index).matrix(kMostRows, kWidth, bench_.type()),
                             bench_.type())),
        scale_(bench_.upload(std::vector(kWidth, 1.F))),
        destinations_(bench_.upload(std::vector(dp_size * kMostRows, (1 << dp_size) - 1))),
        logits_(bench_.poisoned(dp_size * kMostRows, 8, DType::kFloat32)) {
    for (Half& half : halves_) {
      half = {bench_.poisoned(kMostRows, kWidth, bench_.type()),
              bench_.poisoned(kMostRows, kWidth, bench_.type()),
              bench_.poisoned(dp_size * kMostRows, kWidth, bench_.type()),
              rank.device->create_event()};
    }
  }

  void queue(int rows, int layers) {
    Stream& stream = bench_.stream();
    for (const Half& half : halves_) {
      stream.copy(half.hidden.data, start_.data, start_.bytes());
      stream.zero(half.residual.data, half.residual.bytes());
    }
    for (int layer = 0; layer < layers; ++layer) {
      for (const Half& half : halves_) {
        if (layer > 0) stream.wait(*half.event);
        queue_layer(half, rows);
      }
    }
    for (const Half& half : halves_) stream.wait(*half.event);
  }

  std::vector<float> result(int rows) {
    return bench_.download(halves_[1].hidden.slice(0, rows)).values;
  }

 private:
  struct Half {
    Matrix hidden;
    Matrix residual;
    /// The rows of all DP ranks.
    Matrix partials;
    std::unique_ptr<Event> event;
  };

  void queue_layer(const Half& half, int rows) {
    const Context side = {.stream = rank_.side_stream.get(), .sm_budget = kSideBudget};
    Group* across = rank_.mesh->dp_group();
    const Matrix hidden = half.hidden.slice(0, rows);
    const Matrix partial = half.partials.slice(across == nullptr ? 0 : across->rank * rows, rows);
    bench_.ops().linear(context_, {hidden, weight_.get(), partial});
    bench_.stream().record(*half.event);
    side.stream->wait(*half.event);
    if (across != nullptr) {
      const std::vector counts(dp_size_, rows);
      const Matrix all = half.partials.slice(0, std::int64_t{dp_size_} * rows);
      across->dispatch(side, {{counts, destinations_}, all, logits_.slice(0, all.rows)});
      across->combine(side, {{counts, destinations_}, all, partial});
    }
    rank_.mesh->tp_group()->add_norm(
        side, {partial, half.residual.slice(0, rows), {scale_, 1e-5F}, hidden}, false);
    side.stream->record(*half.event);
  }

  TestRank& rank_;
  int dp_size_;
  TestBench& bench_;
  Context context_;
  std::unique_ptr<Weight> weight_;
  Matrix start_;
  float* scale_;
  std::int32_t* destinations_;
  Matrix logits_;
  std::array<Half, 2> halves_;
};

/// As an engine starts: each size runs, and is captured, while some ranks dawdle. No kernel of
/// cuBLASLt is loaded before.
void warm_up_and_replay(TestMesh& mesh) {
  constexpr int kLayers = 60;
  std::vector<std::unique_ptr<OverlappedModel>> models(mesh.size());
  mesh.run([&](TestRank& rank) {
    models[rank.index] = std::make_unique<OverlappedModel>(rank, mesh.options.dp_size);
  });
  mesh.run([&](TestRank& rank) {
    OverlappedModel& model = *models[rank.index];
    Stream& stream = rank.bench->stream();
    Random delays(rank.index);
    for (const int rows : {1, 8, 64, 200, 320}) {
      if (delays.chance(0.5)) std::this_thread::sleep_for(milliseconds(5));
      model.queue(rows, kLayers);
      const std::vector<float> expected = model.result(rows);
      const auto graph = stream.capture([&] { model.queue(rows, kLayers); });
      for (int replay = 0; replay < 3; ++replay) rank.mesh->replay(stream, *graph);
      EXPECT_TRUE(model.result(rows) == expected) << rows << " rows differ, or have NaN";
    }
  });
}

class PeerMemoryTest : public MeshTest {
 protected:
  void sum(TestMesh& mesh, const SumCall& call, int budget = 0) {
    mesh.run([&](TestRank& rank) {
      rank.mesh->tp_group()->add_norm({&rank.bench->stream(), nullptr, budget},
                                      call.args[rank.index], false);
    });
  }

  void expect_bits_of_one_rank(TestMesh& mesh, int rows, int width, int budget,
                               const ActivationFormat& format = {}) {
    SCOPED_TRACE(::testing::Message() << rows << " x " << width << " in " << budget << " blocks");
    SumCall call = upload_sum(mesh, random_partials(mesh, rows, width));
    HostMatrix total(rows, width);
    for (int rank = 0; rank < mesh.size(); ++rank) {
      call.args[rank].output = {call.args[rank].output.matrix(), format};
      for (std::size_t i = 0; i < total.values.size(); ++i)
        total.values[i] += call.partials[rank].values[i];
    }
    sum(mesh, call, budget);
    const DType type = bench().type();
    const AddNormArgs alone = {bench().upload(total, type),
                               bench().upload(call.residuals[0], type),
                               call.args[0].norm,
                               {bench().poisoned(rows, width, type), format}};
    if (context_.stream == nullptr) context_ = bench().context();
    bench().ops().add_norm(context_, alone);
    for (const AddNormArgs& args : call.args) {
      EXPECT_TRUE(bytes_of(bench(), args.residual) == bytes_of(bench(), alone.residual));
      EXPECT_TRUE(bytes_of(bench(), args.output.memory()) ==
                  bytes_of(bench(), alone.output.memory()));
    }
  }

  /// Rank 0 replays a graph of sums past the mesh, so that its kernels wait in vain.
  static void replay_alone(TestMesh& mesh, const SumCall& call) {
    Stream& stream = mesh[0].bench->stream();
    const auto graph = stream.capture([&] {
      for (int i = 0; i < 20; ++i)
        mesh[0].mesh->tp_group()->add_norm(mesh[0].context(), call.args[0], false);
    });
    stream.replay(*graph);
    stream.synchronize();
  }

 private:
  Context context_;
};

TEST_P(PeerMemoryTest, RefusesAGpuThatIsNotThere) {
  EXPECT_THAT([] { open_cuda_device({.index = 999}); },
              ThrowsMessage<Error>(HasSubstr("no GPU 999")));
}

TEST_P(PeerMemoryTest, GivesTheBitsOfOneRankWithTheSum) {
  for (const int ranks : {2, 3, 7, 16}) {
    SCOPED_TRACE(ranks);
    MeshOptions options = options_for({1, ranks});
    options.hidden = 18432;
    TestMesh mesh = connect(options);
    for (const int budget : {0, 3}) {
      for (const auto& [rows, width] :
           {std::pair(1, 4096), {11, 2880}, {70, 6144}, {320, 264}, {2, 18432}, {9, 8200}}) {
        expect_bits_of_one_rank(mesh, rows, width, budget);
      }
    }
  }
}

TEST_P(PeerMemoryTest, RoundsItsOutputForAnFp8Reader) {
  TestMesh mesh = connect(options_for({1, 4}));
  const auto reader = make_square_weight(bench(), 2048, true);
  for (const int rows : {1, 40, 300})
    expect_bits_of_one_rank(mesh, rows, 2048, kSideBudget, reader->input_format());
}

TEST_P(PeerMemoryTest, RefusesMoreRowsThanTheMeshIsFor) {
  TestMesh mesh = connect(options_for({1, 2}));
  const SumCall call = upload_sum(mesh, random_partials(mesh, mesh.options.limits.rows + 1, 64));
  EXPECT_THAT([&] { sum(mesh, call); }, ThrowsMessage<Error>(HasSubstr("321 rows")));
}

TEST_P(PeerMemoryTest, GraphsWithTwoStreamsGiveWhatEagerCallsDo) {
  for (const Layout layout : {Layout{1, 4}, {1, 2}, {2, 2}, {1, 8}}) {
    SCOPED_TRACE(layout);
    TestMesh mesh = connect(options_for(layout));
    warm_up_and_replay(mesh);
  }
}

TEST_P(PeerMemoryTest, TwoMeshesShareACard) {
  TestMesh first = connect(options_for({1, 2}));
  TestMesh second = connect(options_for({1, 3}));
  auto other = std::async(std::launch::async, [&] { warm_up_and_replay(second); });
  warm_up_and_replay(first);
  other.get();
}

TEST_P(PeerMemoryTest, AKernelRunsOutOfPatienceOnce) {
  for (const int rows : {1, 320}) {
    MeshOptions options = options_for({1, 2});
    options.patience = milliseconds(200);
    TestMesh mesh = connect(options);
    const SumCall call = upload_sum(mesh, random_partials(mesh, rows, 4096));
    const auto start = steady_clock::now();
    replay_alone(mesh, call);
    EXPECT_GE(steady_clock::now() - start, options.patience);
    EXPECT_LT(steady_clock::now() - start, 5 * options.patience);
    EXPECT_THAT([&] { mesh[1].mesh->check(); },
                ThrowsMessage<Error>(HasSubstr("waited for 0.2 s")));
  }
}

TEST_P(PeerMemoryTest, AbortEndsAKernelThatWaits) {
  TestMesh mesh = connect(options_for({1, 2}));
  const SumCall call = upload_sum(mesh, random_partials(mesh, 320, 4096));
  const auto start = steady_clock::now();
  const std::jthread aborter([&] {
    std::this_thread::sleep_for(milliseconds(300));
    mesh[1].mesh->abort();
  });
  replay_alone(mesh, call);
  EXPECT_LT(steady_clock::now() - start, std::chrono::seconds(2));
  EXPECT_THAT([&] { mesh[0].mesh->check(); }, ThrowsMessage<Error>(HasSubstr("aborted")));
}

// These only measure. Run them with --gtest_also_run_disabled_tests.

TEST_P(PeerMemoryTest, DISABLED_PrintsTheErrorOfEachCodecOnNormalData) {
  for (const int ranks : {2, 4, 8}) {
    std::mt19937 generator(ranks);
    std::normal_distribution<float> normal;
    std::vector partials(ranks, HostMatrix(64, 4096));
    std::vector<double> exact(partials[0].values.size());
    for (HostMatrix& partial : partials) {
      for (float& value : partial.values) value = normal(generator);
      round_to(bench().type(), partial.values);
      for (std::size_t i = 0; i < exact.size(); ++i) exact[i] += partial.values[i];
    }
    for (const auto& [codec, name] : {std::pair(Codec::kOff, "off"),
                                      {Codec::kPlain, "plain"},
                                      {Codec::kFp8, "FP8"},
                                      {Codec::kInt6, "INT6"},
                                      {Codec::kInt4, "INT4"}}) {
      MeshOptions options = options_for({1, ranks});
      options.compression = {.codec = codec, .min_bytes = 0};
      TestMesh mesh = connect(options);
      const SumCall call = upload_sum(mesh, partials, 0);
      sum(mesh, call);
      const HostMatrix actual = download_sum(mesh, call, 0);
      double errors = 0;
      double squares = 0;
      for (std::size_t i = 0; i < exact.size(); ++i) {
        errors += std::pow(actual.values[i] - exact[i], 2);
        squares += std::pow(exact[i], 2);
      }
      std::cout << fmt::format("{} ranks, {}: {:.3f}%\n", ranks, name,
                               100 * std::sqrt(errors / squares));
    }
  }
}

TEST_P(PeerMemoryTest, DISABLED_PrintsTheTimeOfTwoRanksOnOneCard) {
  constexpr int kCalls = 200;
  for (const auto& [codec, name] :
       {std::pair(Codec::kOff, "off"), {Codec::kFp8, "FP8"}, {Codec::kInt4, "INT4"}}) {
    MeshOptions options = options_for({1, 2});
    options.limits.rows = 8192;
    options.compression.codec = codec;
    TestMesh mesh = connect(options);
    const SumCall call = upload_sum(mesh, random_partials(mesh, options.limits.rows, 4096));
    for (const auto& [rows, budget] : {std::pair(1, 0), {64, 0}, {8192, 0}, {8192, kSideBudget}}) {
      std::chrono::duration<double, std::micro> time{};
      mesh.run([&](TestRank& rank) {
        Stream& stream = rank.bench->stream();
        AddNormArgs args = call.args[rank.index];
        args.partial = args.partial.matrix().slice(0, rows);
        args.residual.rows = rows;
        args.output = args.output.matrix().slice(0, rows);
        const auto graph = stream.capture([&] {
          for (int i = 0; i < kCalls; ++i)
            rank.mesh->tp_group()->add_norm({&stream, nullptr, budget}, args, false);
        });
        for (int replay = 0; replay < 2; ++replay) {
          const auto start = steady_clock::now();
          rank.mesh->replay(stream, *graph);
          stream.synchronize();
          if (rank.index == 0) time = steady_clock::now() - start;
        }
      });
      std::cout << fmt::format("{}, {} rows, budget {}: {:.1f} us\n", name, rows, budget,
                               time.count() / kCalls);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Groups, PeerMemoryTest,
                         ::testing::Values(Backend{"cuda", DType::kFloat16},
                                           Backend{"cuda", DType::kBFloat16}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::harness
