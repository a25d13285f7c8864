#include "cli/bench/result_file.h"

#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "core/json_text.h"

namespace sailfin::bench {

ResultFile::ResultFile(std::filesystem::path path, std::string flag, bool appends)
    : path_(std::move(path)), flag_(std::move(flag)), appends_(appends) {
  std::error_code shows_on_writing;
  std::filesystem::create_directories(path_.parent_path(), shows_on_writing);
  write_text("", /*appends=*/true);
}

void ResultFile::write(const Json& record) const { write_text(to_text(record) + '\n', appends_); }

void ResultFile::write_text(const std::string& text, bool appends) const {
  if (path_.empty()) return;
  if (path_ == "-") return fmt::print("{}", text);
  std::ofstream file(path_, appends ? std::ios::app : std::ios::trunc);
  if (file << text << std::flush) return;
  fail("cannot write to --{} {}: {}", flag_, path_.string(),
       std::generic_category().message(errno));
}

}  // namespace sailfin::bench
