#include "checkpoint/tensors/tensor_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

/// Old versions of transformers saved RoPE's tables, which follow from the config.
bool is_derived(const std::string& name) { return name.find(".rotary_emb.") != std::string::npos; }

/// Such as "only BF16, F16 and F32 are".
std::string only(std::initializer_list<std::string_view> types) {
  const std::string_view last = *std::rbegin(types);
  if (types.size() == 1) return fmt::format("only {} is", last);
  return fmt::format("only {} and {} are", fmt::join(types.begin(), types.end() - 1, ", "), last);
}

std::string shown(const std::vector<Shape>& shapes) {
  std::string text;
  for (const Shape& shape : shapes) {
    text += fmt::format("{}[{}]", text.empty() ? "" : " or ", fmt::join(shape, ", "));
  }
  return text;
}

std::span<const std::byte> bytes_of_rows(const StoredTensor& tensor, const Range& rows) {
  std::size_t row_bytes = tensor.bytes.size();
  for (std::size_t i = 0; i + 1 < tensor.shape.size(); ++i) row_bytes /= tensor.shape[i];
  return tensor.bytes.subspan(rows.first * row_bytes, rows.count * row_bytes);
}

}  // namespace

std::optional<DType> float_type_of(const StoredTensor& tensor) {
  if (tensor.type == "BF16") return DType::kBFloat16;
  if (tensor.type == "F16") return DType::kFloat16;
  if (tensor.type == "F32") return DType::kFloat32;
  return std::nullopt;
}

TensorReader::TensorReader(const std::filesystem::path& folder) : folder_(folder), files_(folder) {
  for (const auto& [name, tensor] : files_.tensors()) {
    if (!is_derived(name)) unread_.insert(name);
  }
}

const StoredTensor* TensorReader::find(const std::string& name) const {
  const auto entry = files_.tensors().find(name);
  return entry == files_.tensors().end() ? nullptr : &entry->second;
}

std::optional<std::string> TensorReader::first_within(const std::string& module) const {
  const std::string prefix = module + ".";
  const auto entry = files_.tensors().lower_bound(prefix);
  if (entry == files_.tensors().end() || !entry->first.starts_with(prefix)) return std::nullopt;
  return entry->first;
}

const StoredTensor& TensorReader::take(const std::string& name,
                                       std::initializer_list<std::string_view> types,
                                       const std::vector<Shape>& shapes,
                                       std::optional<Range> wanted) {
  if (files_.has_lost_bytes()) files_.check_unchanged();
  const StoredTensor* tensor = find(name);
  if (tensor == nullptr) {
    fail(
        "the weights in {} lack tensor {}; check that config.json belongs to them, and that it "
        "says how they are quantized if they are",
        folder_.string(), name);
  }
  if (std::ranges::count(types, tensor->type) == 0) {
    refuse(name, fmt::format("has the type {}, but {} supported", tensor->type, only(types)));
  }
  if (std::ranges::count(shapes, tensor->shape) == 0) {
    refuse(name, fmt::format("has the shape {}, but config.json calls for {}",
                             shown({tensor->shape}), shown(shapes)));
  }
  unread_.erase(name);
  if (reads_ahead_) prefetch(wanted ? bytes_of_rows(*tensor, *wanted) : tensor->bytes);
  return *tensor;
}

const StoredTensor& TensorReader::take_floats(const std::string& name,
                                              const std::vector<Shape>& shapes,
                                              std::optional<Range> wanted) {
  return take(name, {"BF16", "F16", "F32"}, shapes, wanted);
}

std::vector<float> TensorReader::read_floats(const std::string& name,
                                             const std::vector<Shape>& shapes) {
  const StoredTensor& tensor = take_floats(name, shapes);
  const DType type = *float_type_of(tensor);
  std::vector<float> values(tensor.bytes.size() / size_of(type));
  convert(tensor.bytes.data(), type, values.data(), DType::kFloat32, values.size());
  return values;
}

void TensorReader::skip_if_zero(const std::string& name) {
  const StoredTensor* tensor = find(name);
  const auto is_zero = [](std::byte byte) { return byte == std::byte(); };
  if (tensor != nullptr && std::ranges::all_of(tensor->bytes, is_zero)) skip(name);
}

bool TensorReader::skip_within(const std::string& module) {
  const std::string prefix = module + ".";
  return std::erase_if(unread_, [&](const auto& name) {
           return name == module || name.starts_with(prefix);
         }) > 0;
}

void TensorReader::search(const std::string& name, std::span<const std::uint8_t> bytes,
                          FaultTest has_fault, std::string_view fault) {
  // Together they keep up with the link to a GPU.
  constexpr std::size_t kThreads = 4;
  constexpr std::size_t kRunBytes = std::size_t{4} << 20;
  for (std::size_t first = 0; first < bytes.size(); first += kRunBytes) {
    const std::span run = bytes.subspan(first, std::min(kRunBytes, bytes.size() - first));
    if (searchers_.size() < kThreads) searchers_.emplace_back();
    searches_.push_back(searchers_[searches_.size() % searchers_.size()].post([=, this] {
      if (has_fault(run)) refuse(name, fault);
    }));
  }
}

void TensorReader::check_values() {
  for (std::future<void>& search : std::exchange(searches_, {})) search.get();
  files_.check_unchanged();
}

void TensorReader::check_all_read() const {
  if (unread_.empty()) return;
  refuse(*unread_.begin(),
         fmt::format(
             "has no place in the model that config.json describes{}; check that the config "
             "belongs to these weights",
             unread_.size() == 1 ? "" : fmt::format(" (nor have {} more)", unread_.size() - 1)));
}

void TensorReader::refuse(const std::string& name, std::string_view fault) const {
  // A file that has changed is the cause of whatever seems wrong with it.
  files_.check_unchanged();
  fail("tensor {} in {} {}", name, files_.tensors().at(name).file.string(), fault);
}

}  // namespace sailfin
