#include "cli/terminal/batch_output.h"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace sailfin::terminal {
namespace {

/// Whether a run on `input` could have left this behind as it was stopped. After a power cut, what
/// was not yet on the disk reads as zeros.
bool is_start_of_record(std::string_view text, const BatchInput& input, bool follows_record) {
  text = text.substr(0, text.find_last_not_of('\0') + 1);
  if (text.empty()) return follows_record;
  if (!text.starts_with(kRecordStart)) return kRecordStart.starts_with(text);
  text.remove_prefix(kRecordStart.size());
  const std::size_t end = text.find('"');
  return end == std::string_view::npos || input.find(text.substr(0, end));
}

}  // namespace

BatchOutput::BatchOutput(std::string path, BatchInput& input, const std::string& model)
    : path_(std::move(path)) {
  const bool is_standard = path_ == "-";
  if (is_standard) path_ = "the standard output";
  std::error_code absent;
  if (std::filesystem::equivalent(is_standard ? "/dev/stdout" : path_, input.path(), absent)) {
    fail("{} is the input file; name another --output-file", path_);
  }
  is_regular_ = !is_standard && !std::filesystem::is_other(path_, absent);
  file_.reset(is_standard ? fdopen(dup(STDOUT_FILENO), "w") : std::fopen(path_.c_str(), "ae"));
  if (!file_) fail("cannot write {}: {}", path_, std::generic_category().message(errno));
  if (!is_regular_) return;
  // Any other failure means a file system without locks.
  if (flock(descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("another run is writing {}; wait for it, or name another --output-file", path_);
  }
  resume(input, model);
}

void BatchOutput::append(std::string_view record, bool is_error) {
  write(record);
  ++records_;
  if (is_error) ++errors_;
}

void BatchOutput::finish() { check(!is_regular_ || fsync(descriptor()) == 0); }

void BatchOutput::resume(BatchInput& input, const std::string& model) {
  // Not a TextFile: records are appended as UTF-8, and a cut needs the place in bytes.
  std::ifstream file(path_, std::ios::binary);
  off_t start = 0;
  std::int64_t number = 0;
  const auto refuse = [&](const std::string& fault) {
    fail("line {} of {} {}; name another --output-file, or delete what does not belong", number,
         path_, fault);
  };
  for (std::string line; std::getline(file, line); start += std::ssize(line) + 1) {
    ++number;
    const bool lacks_end = file.eof();
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const std::optional<StoredRecord> record = read_record(line);
    if (!record) {
      if (!lacks_end || !is_start_of_record(line, input, records_ > 0)) {
        refuse("is not a record that run-batch wrote");
      }
      return check(ftruncate(descriptor(), start) == 0);
    }
    const std::optional<std::size_t> index = input.find(record->id);
    if (!index) return refuse(fmt::format("answers a request that {} lacks", input.path()));
    if (!record->is_error && record->model != model) {
      refuse(fmt::format("is from the model '{}', not '{}'", record->model, model));
    }
    if (!input.skip(*index)) refuse("repeats an earlier record");
    ++records_;
    if (record->is_error) ++errors_;
    if (lacks_end) write("\n");
  }
  if (!file.eof()) fail("cannot read {}: {}", path_, std::generic_category().message(errno));
}

void BatchOutput::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor(), bytes.data(), bytes.size());
    check(written >= 0);
    bytes.remove_prefix(written);
  }
}

void BatchOutput::check(bool succeeded) const {
  if (succeeded) return;
  fail("cannot write {}: {}{}", path_, std::generic_category().message(errno),
       is_regular_ ? "; once that is mended, the same command goes on from here" : "");
}

}  // namespace sailfin::terminal
