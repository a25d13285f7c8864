#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/tensors/mapped_file.h"

namespace sailfin {

/// A tensor as a file holds it: row-major, little-endian, perhaps unaligned.
struct StoredTensor {
  /// As safetensors spells it, such as "BF16".
  std::string type;
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
  std::filesystem::path file;
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// One file of the format: an 8-byte length, a JSON header of that length, and the values.
struct SafetensorsFile {
  /// Throws Error unless the header is sound and its tensors cover the rest of the file exactly.
  explicit SafetensorsFile(const std::filesystem::path& path);

  MappedFile mapping;
  StoredTensors tensors;
};

}  // namespace sailfin
