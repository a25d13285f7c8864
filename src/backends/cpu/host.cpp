#include "backends/cpu/host.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "core/environment.h"
#include "core/error.h"
#include "core/math.h"
#include "core/parse_number.h"

namespace sailfin::cpu {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxThreads = 1024;
constexpr std::int64_t kKibibyte = 1024;

/// The numbers that a file starts with. A missing file has none, and neither has "max".
std::vector<std::int64_t> read_numbers(const fs::path& path) {
  std::ifstream file(path);
  std::vector<std::int64_t> numbers;
  for (std::int64_t number = 0; file >> number;) numbers.push_back(number);
  return numbers;
}

std::optional<std::int64_t> read_number(const fs::path& path) {
  const std::vector<std::int64_t> numbers = read_numbers(path);
  return numbers.empty() ? std::nullopt : std::optional(numbers.front());
}

/// From a file with lines of "name number".
std::optional<std::int64_t> read_field(const fs::path& path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string word;
    std::int64_t number = 0;
    if (words >> word >> number && word == name) return number;
  }
  return std::nullopt;
}

/// This process's groups and their ancestors, in version 2 and in version 1's `controller`. A
/// container may show its own group as the root, so some of the folders need not exist.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    fs::path folder = root / "sys/fs/cgroup";
    if (!controllers.empty()) {
      if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
      folder /= controller;
    }
    folders.push_back(folder);
    for (const fs::path& name : fs::path(group).relative_path()) folders.push_back(folder /= name);
  }
  return folders;
}

std::optional<int> cores_of_group(const fs::path& folder) {
  std::vector<std::int64_t> quota_and_period = read_numbers(folder / "cpu.max");
  if (quota_and_period.size() != 2) {
    quota_and_period = {read_number(folder / "cpu.cfs_quota_us").value_or(0),
                        read_number(folder / "cpu.cfs_period_us").value_or(0)};
  }
  if (std::ranges::min(quota_and_period) <= 0) return std::nullopt;
  return std::min<std::int64_t>(ceil_div(quota_and_period[0], quota_and_period[1]), kMaxThreads);
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr MemoryFiles kMemoryFilesByVersion[] = {
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
    {"memory.max", "memory.current", "active_file", "inactive_file"},
};

void apply_limit(const fs::path& folder, const MemoryFiles& files, MemoryStatus& status) {
  const std::optional<std::int64_t> limit = read_number(folder / files.limit);
  if (!limit) return;
  const std::int64_t used = read_number(folder / files.usage).value_or(0) -
                            read_field(folder / "memory.stat", files.active_cache).value_or(0) -
                            read_field(folder / "memory.stat", files.inactive_cache).value_or(0);
  status.total = std::min<std::size_t>(status.total, *limit);
  status.available =
      std::min<std::size_t>(status.available, *limit - std::clamp<std::int64_t>(used, 0, *limit));
}

int parse_thread_count(const std::string& text) {
  // OpenMP allows a list, with one entry for each level of nesting.
  const int count = parse_number<int>(text.substr(0, text.find(','))).value_or(0);
  if (count < 1 || count > kMaxThreads) {
    fail("OMP_NUM_THREADS is '{}'; use a number from 1 to {}, or unset it", text, kMaxThreads);
  }
  return count;
}

int allowed_cores() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
  return std::clamp<int>(std::thread::hardware_concurrency(), 1, kMaxThreads);
}

}  // namespace

std::optional<int> cgroup_cores(const fs::path& root) {
  std::optional<int> fewest;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    const std::optional<int> cores = cores_of_group(folder);
    if (cores && (!fewest || *cores < *fewest)) fewest = cores;
  }
  return fewest;
}

MemoryStatus host_memory(const fs::path& root) {
  const fs::path path = root / "proc/meminfo";
  const std::optional<std::int64_t> total = read_field(path, "MemTotal:");
  if (!total) fail("cannot read the size of memory from {}; mount /proc", path.string());
  MemoryStatus status;
  status.total = *total * kKibibyte;
  status.available = read_field(path, "MemAvailable:").value_or(*total) * kKibibyte;
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFilesByVersion) apply_limit(folder, files, status);
  }
  return status;
}

int default_thread_count() {
  if (const auto text = environment_variable("OMP_NUM_THREADS")) return parse_thread_count(*text);
  return std::min(allowed_cores(), cgroup_cores().value_or(kMaxThreads));
}

}  // namespace sailfin::cpu
