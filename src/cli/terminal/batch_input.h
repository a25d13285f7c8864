#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/terminal/batch_format.h"
#include "core/text_file.h"

namespace sailfin::terminal {

/// A batch's requests. The file is read twice, and only a few numbers are kept of each line.
///
/// A request's id is the first 16 hexadecimal digits of the SHA-256 of its line, as UTF-8 and
/// without the white space around it. The second such line adds "_2", and so on. Output files hold
/// these ids, so the rule can never change.
class BatchInput {
 public:
  struct Item {
    RecordLabel label;
    BatchRequest request;
    /// The digits of its id, as a number.
    std::uint64_t digest = 0;
  };

  /// `-` is the standard input. Throws Error.
  explicit BatchInput(std::string path);

  const std::string& path() const { return path_; }
  std::size_t size() const { return lines_.size(); }

  /// The index of the request with that id.
  std::optional<std::size_t> find(std::string_view id) const;
  /// Leaves it out of next(). False if it was out already.
  bool skip(std::size_t index);

  /// In the file's order. Throws Error if the file has changed.
  std::optional<Item> next();

 private:
  struct Line {
    std::int64_t number = 0;
    std::uint64_t digest = 0;
    /// The earlier line with the same custom_id, or zero.
    std::int64_t first_use = 0;
    /// The earlier lines with the same digest.
    std::uint32_t twins = 0;
    bool is_skipped = false;
  };

  void scan();
  void sort_by_digest();
  static std::string id_of(const Line& line);

  std::string path_;
  TextFile file_;
  std::vector<Line> lines_;
  /// Indices of `lines_`.
  std::vector<std::size_t> by_digest_;
  std::size_t next_ = 0;
};

}  // namespace sailfin::terminal
