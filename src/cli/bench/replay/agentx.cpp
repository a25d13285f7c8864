#include "cli/bench/replay/agentx.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "core/json_field.h"
#include "core/text_file.h"

namespace sailfin::bench {
namespace {

// Some describe the recording, and do not change the load. A table's export gives each entry the
// keys of all kinds.
constexpr std::string_view kTraceKeys =
    "id models block_size hash_id_scope tool_tokens system_tokens requests totals";
constexpr std::string_view kEntryKeys =
    "t type model in out hash_ids input_types output_types stop api_time think_time ttft "
    "agent_id subagent_type duration_ms total_tokens tool_use_count status requests models "
    "tool_tokens system_tokens";
/// Enough for Unix times, and small enough that sums of microseconds cannot overflow.
constexpr double kMostSeconds = 1e11;
constexpr std::string_view kBlank = " \t";

void refuse_unknown_key(const JsonField& object, std::string_view keys) {
  if (const auto key = object.unknown_key({keys})) {
    object[*key].refuse("is not a key of AgentX's format");
  }
}

/// Of a field that counts `per_second` to a second.
RecordedTime time_of(const JsonField& field, double per_second = 1) {
  const double seconds = field.number() / per_second;
  field.require(seconds >= 0 && seconds <= kMostSeconds,
                fmt::format("a time from 0 to {:g}", kMostSeconds * per_second));
  return std::chrono::round<RecordedTime>(std::chrono::duration<double>(seconds));
}

/// A recorder's clock can step back, so a negative one counts as 0.
RecordedTime duration_of(const JsonField& field, double per_second = 1) {
  return field.is_present() && field.number() > 0 ? time_of(field, per_second) : RecordedTime(0);
}

std::vector<std::uint64_t> hashes_of(const JsonField& field) {
  std::vector<std::uint64_t> hashes(field.is_present() ? field.size() : 0);
  for (std::size_t index = 0; index < hashes.size(); ++index) {
    const Json& hash = field.json()[index];
    hashes[index] = hash.is_number_integer() ? hash.get<std::uint64_t>()
                                             : field[index].integer(INT64_MIN, INT64_MAX);
  }
  return hashes;
}

/// Finds what a prompt shares with earlier ones. A block matches only after the same blocks, as in
/// a server's cache, even if a trace's hashes are not chained.
class BlockTree {
 public:
  /// Returns how many of the first blocks were known, and the turn that brought the last of those.
  std::pair<int, int> add(std::span<const std::uint64_t> hashes, int turn) {
    std::size_t node = 0;
    int known = 0;
    int owner = -1;
    for (const std::uint64_t hash : hashes) {
      const auto [child, is_new] = children_.try_emplace({node, hash}, owners_.size());
      node = child->second;
      if (is_new) {
        owners_.push_back(turn);
      } else {
        ++known;
        owner = owners_[node];
      }
    }
    return {known, owner};
  }

 private:
  /// A node, and the hash of a block that follows it.
  using Edge = std::pair<std::size_t, std::uint64_t>;
  struct EdgeHash {
    std::size_t operator()(const Edge& edge) const {
      constexpr std::size_t kOdd = 0x9e3779b97f4a7c15;
      return edge.first * kOdd + edge.second;
    }
  };

  std::unordered_map<Edge, std::size_t, EdgeHash> children_;
  /// By node. The first is the root.
  std::vector<int> owners_ = {-1};
};

class TraceReader {
 public:
  Conversation read(const JsonField& trace) {
    refuse_unknown_key(trace, kTraceKeys);
    block_size_ = static_cast<int>(trace["block_size"].integer(1, kLongestTurn));
    if (const JsonField scope = trace["hash_id_scope"]; scope.is_present()) {
      scope.choose<bool>({{"local", true}});
    }
    std::vector<Step> steps;
    for (const JsonField& entry : trace["requests"].items()) {
      const auto is_subagent =
          entry["type"].choose<bool>({{"n", false}, {"s", false}, {"subagent", true}});
      steps.push_back(is_subagent ? read_subagent(entry) : read_request(entry, RecordedTime(0)));
    }
    if (requests_.empty()) trace["requests"].refuse("holds no request");
    const RecordedTime start = std::ranges::min(steps, {}, &Step::start).start;
    conversation_.agents.front() = make_agent(std::move(steps), start);
    link_turns();
    return std::move(conversation_);
  }

 private:
  struct Request {
    Turn turn;
    std::vector<std::uint64_t> hashes;
  };

  /// Until link_turns, the step's target is an index of `requests_`.
  Step read_request(const JsonField& entry, RecordedTime origin) {
    refuse_unknown_key(entry, kEntryKeys);
    const auto length_of = [&](std::string_view key) {
      // A server takes no request without a token in and out.
      return std::max(static_cast<int>(entry[key].integer(0, kLongestTurn)), 1);
    };
    const Turn turn{origin + time_of(entry["t"]), length_of("in"), length_of("out")};
    std::vector<std::uint64_t> hashes = hashes_of(entry["hash_ids"]);
    hashes.resize(std::min<std::size_t>(hashes.size(), turn.input_len / block_size_));
    requests_.push_back({turn, std::move(hashes)});
    return {.start = turn.start,
            .end = turn.start + duration_of(entry["api_time"]),
            .target = static_cast<int>(requests_.size() - 1)};
  }

  Step read_subagent(const JsonField& entry) {
    refuse_unknown_key(entry, kEntryKeys);
    const RecordedTime fork = time_of(entry["t"]);
    const std::vector<JsonField> requests = entry["requests"].items();
    // Some recorders count from the fork, and others from the start of the trace.
    const bool is_relative = std::ranges::any_of(
        requests, [&](const JsonField& request) { return time_of(request["t"]) < fork; });
    std::vector<Step> steps;
    RecordedTime end = fork;
    for (const JsonField& request : requests) {
      request["type"].choose<bool>({{"n", true}, {"s", true}});
      steps.push_back(read_request(request, is_relative ? fork : RecordedTime(0)));
      end = std::max(end, steps.back().end);
    }
    if (const JsonField duration = entry["duration_ms"]; duration.is_present()) {
      end = fork + duration_of(duration, std::milli::den);
    }
    conversation_.agents.push_back(make_agent(std::move(steps), fork));
    return {.start = fork,
            .end = end,
            .target = static_cast<int>(conversation_.agents.size() - 1),
            .is_subagent = true};
  }

  /// All agents of a trace share its hashes, so this takes their requests in the order of time.
  void link_turns() {
    std::vector<int> order(requests_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int index) { return requests_[index].turn.start; });
    std::vector<int> turn_of(order.size());
    BlockTree tree;
    for (const int index : order) {
      turn_of[index] = static_cast<int>(conversation_.turns.size());
      const auto [blocks, parent] = tree.add(requests_[index].hashes, turn_of[index]);
      Turn& turn = conversation_.turns.emplace_back(requests_[index].turn);
      turn.parent = parent;
      turn.shared_len = blocks * block_size_;
    }
    for (Agent& agent : conversation_.agents) {
      for (Step& step : agent.steps) {
        if (!step.is_subagent) step.target = turn_of[step.target];
      }
    }
  }

  int block_size_ = 0;
  /// In the order of the file.
  std::vector<Request> requests_;
  Conversation conversation_{.agents = {Agent()}};
};

void read_text(const std::string& text, const std::string& place,
               std::vector<Conversation>& traces) {
  const JsonField root = JsonField::of_file(parse_json(text, place), place);
  if (!root.is_array() && !root.is_object()) fail("{} must hold a trace, as a JSON object", place);
  for (const JsonField& trace : root.is_array() ? root.items() : std::vector{root}) {
    traces.push_back(TraceReader().read(trace));
  }
}

/// A published corpus takes gigabytes as a tree of JSON, so lines are read one by one.
void read_file(const std::filesystem::path& path, std::vector<Conversation>& traces) {
  TextFile file(path);
  bool is_first = true;
  while (const std::optional<std::string> line = file.read_line()) {
    const std::size_t last = line->find_last_not_of(kBlank);
    if (last == std::string::npos) continue;
    const bool is_whole = (*line)[line->find_first_not_of(kBlank)] == '{' && (*line)[last] == '}';
    if (is_first && !is_whole) {
      // With the lines before it, so that the parser counts them right.
      const std::string head = std::string(file.line_number() - 1, '\n') + *line + '\n';
      return read_text(head + file.read_rest(), path.string(), traces);
    }
    is_first = false;
    read_text(*line, fmt::format("line {} of {}", file.line_number(), path.string()), traces);
  }
}

std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::filesystem::path& path = entry.path();
    // Such as the ._NAME.json that macOS puts into archives.
    if (path.filename().string().starts_with('.')) continue;
    if (path.extension() == ".json" || path.extension() == ".jsonl") files.push_back(path);
  }
  if (error) fail("cannot read {}: {}", folder.string(), error.message());
  if (files.empty()) fail("{} has no .json or .jsonl file", folder.string());
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::vector<Conversation> read_agentx(const std::filesystem::path& path) {
  std::error_code shows_on_reading;
  const bool is_folder = std::filesystem::is_directory(path, shows_on_reading);
  std::vector<Conversation> traces;
  for (const auto& file : is_folder ? files_in(path) : std::vector{path}) read_file(file, traces);
  if (traces.empty()) fail("{} holds no trace", path.string());
  return traces;
}

}  // namespace sailfin::bench
