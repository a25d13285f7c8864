#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "cli/terminal/batch_input.h"

namespace sailfin::terminal {

/// A batch's records, which are all the state that a run keeps. The file only grows, and is locked
/// while this object lives. All methods throw Error.
class BatchOutput {
 public:
  /// Has `input` skip what the file answers already, and drops a last record that was cut short.
  /// A file with anything but `model`'s records of that input is refused, and left as it is.
  /// `-` is the standard output, which is only written.
  BatchOutput(std::string path, BatchInput& input, const std::string& model);

  void append(std::string_view record, bool is_error);
  /// Waits for the disk, which may only now report that it is full.
  void finish();

  const std::string& name() const { return path_; }
  /// Whether another run would go on where this one stops.
  bool can_resume() const { return is_regular_; }

  // With those of earlier runs.
  std::size_t records() const { return records_; }
  std::size_t errors() const { return errors_; }

 private:
  void resume(BatchInput& input, const std::string& model);
  void write(std::string_view bytes);
  void check(bool succeeded) const;
  int descriptor() const { return fileno(file_.get()); }

  std::string path_;
  /// A pipe or a device is only written.
  bool is_regular_ = true;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_ = {nullptr, std::fclose};
  std::size_t records_ = 0;
  std::size_t errors_ = 0;
};

}  // namespace sailfin::terminal
