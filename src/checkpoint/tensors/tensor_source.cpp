#include "checkpoint/tensors/tensor_source.h"

#include <utility>

#include "checkpoint/tensors/dummy_source.h"
#include "checkpoint/tensors/file_source.h"
#include "core/error.h"

namespace sailfin {

LoadFormat parse_load_format(std::string_view name) {
  if (name == "auto" || name == "safetensors") return LoadFormat::kSafetensors;
  if (name == "dummy") return LoadFormat::kDummy;
  fail("--load-format must be auto, safetensors or dummy, not \"{}\"", name);
}

std::int64_t WeightRequest::rows() const {
  std::int64_t total = 0;
  for (const Module& module : modules) total += module.rows;
  return total;
}

std::int64_t WeightRequest::kept_rows() const {
  std::int64_t total = 0;
  for (const Module& module : modules) total += module.kept().count;
  return total;
}

std::unique_ptr<TensorSource> open_tensor_source(const std::filesystem::path& folder,
                                                 LoadFormat load_format,
                                                 std::shared_ptr<const Format> format) {
  return load_format == LoadFormat::kDummy ? create_dummy_source(std::move(format))
                                           : open_file_source(folder, std::move(format));
}

}  // namespace sailfin
