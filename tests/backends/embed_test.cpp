#include "backends/harness.h"

namespace sailfin::harness {
namespace {

class EmbedTest : public OpTest {
 protected:
  /// The first rows name the ends of the table. It holds the
  /// tokens from `first_token`, and as many again follow them.
  void check(int vocab_size, int width, int rows, int first_token = 0, float scale = 1) {
    SCOPED_TRACE(::testing::Message() << rows << " rows of " << vocab_size << " x " << width);
    const HostMatrix table = random().matrix(vocab_size, width, bench().type());
    const std::vector<std::byte> bytes = encode(table.values, bench().type());
    const auto weight = bench().ops().pack_weight(
        bench().stream(), {.parts = {{bytes.data(), bench().type(), vocab_size}},
                           .columns = width,
                           .type = bench().type()});
    const int end = first_token + vocab_size;
    const int all_tokens = end + first_token;
    std::vector<std::int32_t> tokens = {end - 1, first_token};
    if (first_token > 0) tokens.insert(tokens.end(), {first_token - 1, end});
    while (std::ssize(tokens) < rows) tokens.push_back(random().integer(0, all_tokens - 1));
    tokens.resize(rows);

    const Matrix output = bench().poisoned(rows, width, bench().activation_type());
    bench().ops().embed(bench().context(), {.tokens = bench().upload(tokens),
                                            .table = weight.get(),
                                            .first_token = first_token,
                                            .output = output,
                                            .scale = scale});

    const HostMatrix actual = bench().download(output);
    Comparison comparison;
    for (int row = 0; row < rows; ++row) {
      const int token = tokens[row];
      const bool is_held = token >= first_token && token < end;
      for (int i = 0; i < width; ++i) {
        const double value = is_held ? double{table.row(token - first_token)[i]} * scale : 0;
        comparison.check(actual, row, i,
                         {value, scale == 1 ? 0 : rounding_error(output.type, value)});
      }
    }
  }
};

TEST_P(EmbedTest, CopiesRowsById) {
  check(1, 8, 3);
  check(77, 64, 1);
  check(1003, 576, 300);
  check(130, 4104, 17);
}

TEST_P(EmbedTest, AShareOfTheTableGivesZerosForOtherTokens) {
  check(77, 64, 200, 50);
  check(1, 4104, 9, 1);
}

TEST_P(EmbedTest, ScalesTheRows) {
  check(77, 5376, 9, 50, 73.5F);
  check(130, 8, 300, 0, 3);
}

TEST_P(EmbedTest, TakesOddWidths) {
  if (!bench().takes_any_shape()) GTEST_SKIP() << "widths are multiples of 8 on this device";
  for (const int width : {1, 13, 257}) check(45, width, 9);
}

SAILFIN_ON_ALL_BACKENDS(EmbedTest);

}  // namespace
}  // namespace sailfin::harness
