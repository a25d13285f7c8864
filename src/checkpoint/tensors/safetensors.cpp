#include "checkpoint/tensors/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

#include "checkpoint/config/config.h"
#include "core/error.h"

namespace sailfin {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

// The limit of the format's own library.
constexpr std::uint64_t kLongestHeader = 100'000'000;

constexpr auto kBitsOfType = std::to_array<std::pair<std::string_view, int>>({
    {"F4", 4},   {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},    {"U8", 8},
    {"I8", 8},   {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"U16", 16},
    {"I16", 16}, {"F16", 16},    {"BF16", 16},   {"U32", 32},    {"I32", 32},
    {"F32", 32}, {"U64", 64},    {"I64", 64},    {"F64", 64},    {"C64", 64},
});

/// A tensor and its place among the bytes that follow the header.
struct Entry {
  std::string name;
  StoredTensor tensor;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

[[noreturn]] void fail_truncated(const std::string& file, std::size_t size, std::uint64_t wanted) {
  fail("{} is truncated: it has {} bytes, and needs at least {}; download it again", file, size,
       wanted);
}

std::string_view header_of(std::span<const std::byte> bytes, const std::string& file) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", file);
  }
  std::uint64_t length = 0;
  if (text.size() < sizeof(length)) fail_truncated(file, text.size(), sizeof(length));
  std::memcpy(&length, text.data(), sizeof(length));
  if (length == 0 || length > kLongestHeader) {
    fail("{} is not a safetensors file; download it again", file);
  }
  if (text.size() - sizeof(length) < length) {
    fail_truncated(file, text.size(), sizeof(length) + length);
  }
  return text.substr(sizeof(length), length);
}

std::int64_t bytes_needed(const StoredTensor& tensor, const Config& fields) {
  const auto* known =
      std::ranges::find(kBitsOfType, tensor.type, [](const auto& type) { return type.first; });
  if (known == kBitsOfType.end()) fields.refuse("dtype", "it must be a safetensors type");
  std::int64_t bits = known->second;
  for (const std::int64_t size : tensor.shape) {
    if (size < 0 || __builtin_mul_overflow(bits, size, &bits)) {
      fields.refuse("shape", "no tensor can have that shape");
    }
  }
  if (bits % 8 != 0) fields.refuse("shape", "it must fill whole bytes");
  return bits / 8;
}

Entry read_entry(const std::string& name, const Json& value, const std::string& file) {
  const std::string source = fmt::format("{}, tensor {}", file, name);
  if (!value.is_object()) fail("{}: its entry in the header must be an object", source);
  const Config fields(value, source);
  auto shape = fields.integers("shape");
  if (!shape) fields.refuse("shape", "it must be a list of integers");
  StoredTensor tensor = {
      .type = fields.text("dtype").value_or(""), .shape = std::move(*shape), .file = file};
  const std::int64_t size = bytes_needed(tensor, fields);

  const auto offsets = fields.integers("data_offsets").value_or(std::vector<std::int64_t>());
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] - offsets[0] != size) {
    fields.refuse("data_offsets", fmt::format("it must be a range of {} bytes", size));
  }
  return {name, std::move(tensor), offsets[0], offsets[1]};
}

/// Returns the number of bytes that the entries cover.
std::size_t check_contiguous(std::vector<Entry>& entries, const std::string& file) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  std::int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) {
      fail("{} is damaged: tensor {} starts at byte {}, but the data before it ends at {}", file,
           entry.name, entry.begin, end);
    }
    end = entry.end;
  }
  return end;
}

StoredTensors read_tensors(std::span<const std::byte> bytes, const std::string& file) {
  const std::string_view text = header_of(bytes, file);
  const Json header = parse_json(text, "the header of " + file);
  if (!header.is_object()) fail("the header of {} must be a JSON object", file);

  std::vector<Entry> entries;
  for (const auto& [name, value] : header.items()) {
    if (name != "__metadata__") entries.push_back(read_entry(name, value, file));
  }
  const std::size_t data_start = sizeof(std::uint64_t) + text.size();
  const std::size_t size = data_start + check_contiguous(entries, file);
  if (bytes.size() < size) fail_truncated(file, bytes.size(), size);
  if (bytes.size() > size) {
    fail("{} is damaged: it has {} bytes, but its tensors end at {}; download it again", file,
         bytes.size(), size);
  }
  StoredTensors tensors;
  for (Entry& entry : entries) {
    entry.tensor.bytes = bytes.subspan(data_start + entry.begin, entry.end - entry.begin);
    tensors.emplace(std::move(entry.name), std::move(entry.tensor));
  }
  return tensors;
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : mapping(path) {
  try {
    tensors = read_tensors(mapping.bytes(), path.string());
  } catch (const Error&) {
    mapping.check_unchanged();
    throw;
  }
}

}  // namespace sailfin
