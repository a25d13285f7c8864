#pragma once

// The ops that take pixels into a vision tower, and its output into a language model. They take
// little of a step, so each is one function for a row, the same on every back end.
// `first` and `stride` divide a row among threads.

#include <cmath>
#include <cstdint>

#include "core/math.h"
#include "core/matrix.h"

namespace sailfin {

template <typename T>
SAILFIN_HOST_DEVICE inline T* values_of(const Matrix& matrix, std::int64_t row) {
  return static_cast<T*>(matrix.data) + row * matrix.columns;
}

/// The patches of one tile. They go by squares of `merge` x `merge`, each of which becomes a token,
/// and row by row within a square.
struct PatchGrid {
  struct Place {
    int row;
    int column;
  };

  std::int32_t rows = 0;
  std::int32_t columns = 0;
  std::int32_t merge = 1;

  SAILFIN_HOST_DEVICE Place place_of(int patch) const {
    const int square = patch / (merge * merge);
    const int inner = patch % (merge * merge);
    const int squares = columns / merge;
    return {square / squares * merge + inner / merge, square % squares * merge + inner % merge};
  }
};

/// Gives each patch a row of its bytes, each times its channel's gain plus its offset.
struct CutPatchesArgs {
  /// [y][x][3]
  const std::uint8_t* pixels = nullptr;
  PatchGrid grid;
  /// A patch's side, in pixels.
  std::int32_t side = 0;
  /// A row is [channel][frame][y][x], with the same picture in every frame. With no frames it is
  /// [y][x][channel]. Any further columns get zeros.
  std::int32_t frames = 0;
  float gains[3] = {};
  float offsets[3] = {};
  Matrix output;

  std::int64_t rows() const { return output.rows; }
  const Matrix& written() const { return output; }

  template <typename T>
  SAILFIN_HOST_DEVICE void fill(int row, int first, int stride) const {
    const PatchGrid::Place place = grid.place_of(row);
    const int area = side * side;
    const int used = 3 * area * (frames > 0 ? frames : 1);
    const std::int64_t width = std::int64_t{grid.columns} * side;
    const std::uint8_t* const corner = pixels + 3 * (place.row * width + place.column) * side;
    for (int column = first; column < output.columns; column += stride) {
      float value = 0;
      if (column < used) {
        const int channel = frames > 0 ? column / (frames * area) : column % 3;
        const int pixel = frames > 0 ? column % area : column / 3;
        const std::uint8_t byte = corner[3 * (pixel / side * width + pixel % side) + channel];
        value = static_cast<float>(byte) * gains[channel] + offsets[channel];
      }
      values_of<T>(output, row)[column] = static_cast<T>(value);
    }
  }
};

/// Learned embeddings of a patch's place.
enum class PlaceTable : std::uint8_t {
  kNone,
  /// [side][side][width], stretched bilinearly from corner to corner of the tile.
  kSquare,
  /// [2][side][width]: the sum of an entry for the column and one for the row.
  kAxes,
};

/// Adds to each patch the embedding of its place, and writes its rotations.
struct PlacePatchesArgs {
  PatchGrid grid;
  PlaceTable kind = PlaceTable::kNone;
  const float* table = nullptr;
  std::int32_t side = 0;
  Matrix states;
  /// [angles][2]: each angle's radians for a row of the grid, and for a column. May be null.
  const float* frequencies = nullptr;
  /// float32, as RotateHeadsArgs::rotations.
  Matrix rotations;

  std::int64_t rows() const { return states.rows; }
  const Matrix& written() const { return states; }

  template <typename T>
  SAILFIN_HOST_DEVICE void fill(int row, int first, int stride) const {
    const PatchGrid::Place place = grid.place_of(row);
    const std::int64_t angles = frequencies == nullptr ? 0 : rotations.columns / 2;
    for (std::int64_t i = first; i < angles; i += stride) {
      const float angle = static_cast<float>(place.row) * frequencies[2 * i] +
                          static_cast<float>(place.column) * frequencies[2 * i + 1];
      values_of<float>(rotations, row)[i] = cosf(angle);
      values_of<float>(rotations, row)[angles + i] = sinf(angle);
    }
    if (kind == PlaceTable::kNone) return;
    const Between y = between(place.row, grid.rows);
    const Between x = between(place.column, grid.columns);
    T* const values = values_of<T>(states, row);
    for (int column = first; column < states.columns; column += stride) {
      const auto entry = [&](int outer, int inner) {
        return table[(std::int64_t{outer} * side + inner) * states.columns + column];
      };
      const float embedding = kind == PlaceTable::kAxes
                                  ? entry(0, place.column) + entry(1, place.row)
                                  : y.mix(x.mix(entry(y.low, x.low), entry(y.low, x.high)),
                                          x.mix(entry(y.high, x.low), entry(y.high, x.high)));
      values[column] = static_cast<T>(static_cast<float>(values[column]) + embedding);
    }
  }

  /// A place between two entries of a square table.
  struct Between {
    int low;
    int high;
    float share;

    SAILFIN_HOST_DEVICE float mix(float of_low, float of_high) const {
      return of_low + share * (of_high - of_low);
    }
  };

  SAILFIN_HOST_DEVICE Between between(int index, int count) const {
    const std::int64_t steps = count > 1 ? count - 1 : 1;
    const std::int64_t exact = std::int64_t{index} * (side - 1);
    const auto low = static_cast<int>(exact / steps);
    return {low, low + 1 < side ? low + 1 : low,
            static_cast<float>(exact % steps) / static_cast<float>(steps)};
  }
};

/// output[i] = (the mean of the i-th of equal runs of input rows - bias) * scale
struct PoolPatchesArgs {
  Matrix input;
  /// For each column. Both may be null.
  const float* bias = nullptr;
  const float* scale = nullptr;
  Matrix output;

  std::int64_t rows() const { return output.rows; }
  const Matrix& written() const { return output; }

  template <typename T>
  SAILFIN_HOST_DEVICE void fill(int row, int first, int stride) const {
    const std::int64_t run = input.rows / output.rows;
    for (int column = first; column < output.columns; column += stride) {
      float value = 0;
      for (std::int64_t i = 0; i < run; ++i) {
        value += static_cast<float>(values_of<T>(input, row * run + i)[column]);
      }
      value /= static_cast<float>(run);
      if (bias != nullptr) value = (value - bias[column]) * scale[column];
      values_of<T>(output, row)[column] = static_cast<T>(value);
    }
  }
};

/// Copies a matrix into some columns of another, with its values held within bounds.
struct ClampValuesArgs {
  Matrix input;
  /// One number each.
  const float* least = nullptr;
  const float* most = nullptr;
  Matrix output;
  std::int64_t first_column = 0;

  std::int64_t rows() const { return output.rows; }
  const Matrix& written() const { return output; }

  template <typename T>
  SAILFIN_HOST_DEVICE void fill(int row, int first, int stride) const {
    for (int column = first; column < input.columns; column += stride) {
      auto value = static_cast<float>(values_of<T>(input, row)[column]);
      if (value < *least) value = *least;
      if (value > *most) value = *most;
      values_of<T>(output, row)[first_column + column] = static_cast<T>(value);
    }
  }
};

/// output[targets[i] - first_target] = input[sources[i]], for the targets that the output has. No
/// target comes twice.
struct PutRowsArgs {
  /// Without data, it is all zeros.
  Matrix input;
  /// Null means the first ones.
  const std::int32_t* sources = nullptr;
  const std::int32_t* targets = nullptr;
  std::int32_t count = 0;
  std::int64_t first_target = 0;
  /// Whether they are added to what is there.
  bool adds = false;
  Matrix output;

  std::int64_t rows() const { return count; }
  const Matrix& written() const { return output; }

  template <typename T>
  SAILFIN_HOST_DEVICE void fill(int row, int first, int stride) const {
    const std::int64_t target = targets[row] - first_target;
    if (target < 0 || target >= output.rows) return;
    const int source = sources == nullptr ? row : sources[row];
    T* const values = values_of<T>(output, target);
    for (int column = first; column < output.columns; column += stride) {
      float value = adds ? static_cast<float>(values[column]) : 0;
      if (input.data != nullptr) value += static_cast<float>(values_of<T>(input, source)[column]);
      values[column] = static_cast<T>(value);
    }
  }
};

/// A row of a step, and its position in time, down an image and across it.
struct AxisPositions {
  std::int32_t row = 0;
  std::int32_t positions[3] = {};
};

/// M-RoPE. Gives each of some rows a spare entry of a table of rotations, in which every angle is
/// that of its own axis. So RopeCacheArgs still has one position for a row.
struct MixAxesArgs {
  const AxisPositions* entries = nullptr;
  std::int32_t count = 0;
  /// The axes take turns at the angles, until the second and the third have had so many.
  std::int32_t sections[3] = {};
  /// float32, as RopeCacheArgs::rotations. From `first_spare` on, it has a row for each of a
  /// step's.
  Matrix rotations;
  std::int32_t first_spare = 0;
  /// As PlaceRowsArgs::rope_positions.
  std::int32_t* rope_positions = nullptr;

  std::int64_t rows() const { return count; }
  const Matrix& written() const { return rotations; }

  template <typename T>
  SAILFIN_HOST_DEVICE void fill(int index, int first, int stride) const {
    const AxisPositions& entry = entries[index];
    const int spare = first_spare + entry.row;
    if (first == 0) rope_positions[entry.row] = spare;
    for (int column = first; column < rotations.columns; column += stride) {
      const auto angle = static_cast<int>(column % (rotations.columns / 2));
      const int axis = angle / 3 < sections[angle % 3] ? angle % 3 : 0;
      values_of<float>(rotations, spare)[column] =
          values_of<float>(rotations, entry.positions[axis])[column];
    }
  }
};

/// One of the above. T is the type of the matrix that is written(), and rows() are so many calls.
template <typename Args>
concept FillsRows = requires(const Args& args) { args.template fill<float>(0, 0, 1); };

}  // namespace sailfin
