// gpt-oss's format. Only stacks of experts are quantized, each as two tensors:
//
//   NAME_blocks   U8 [experts][rows][groups][16]   a group's 32 codes, the low nibble first
//   NAME_scales   U8 [experts][rows][groups]       E8M0

#include <algorithm>

#include "checkpoint/quant/formats/floats.h"
#include "checkpoint/quant/formats/scales.h"
#include "checkpoint/quant/formats/settings.h"
#include "core/error.h"

namespace sailfin {
namespace {

class Mxfp4Format final : public Format {
 public:
  explicit Mxfp4Format(const Config& settings) {
    check_keys(settings, "modules_to_not_convert");
    for (const std::string& name : settings.all_texts("modules_to_not_convert")) {
      ignored_.push_back(glob(name + ".*"));
    }
  }

  std::string_view name() const override { return "mxfp4"; }

  std::optional<Scheme> scheme_of(const std::string& module) const override {
    if (module.find(".experts.") == std::string::npos) return std::nullopt;
    return kMxfp4;
  }

  std::optional<Scheme> scheme_of_stack(const TensorReader& reader,
                                        const std::string& tensor) const override {
    if (reader.find(tensor + "_blocks") == nullptr) return std::nullopt;
    return scheme_of(tensor);
  }

  bool ignores(const std::string& module) const override {
    return std::ranges::any_of(ignored_,
                               [&](const NamePattern& matches) { return matches(module); });
  }

  void read(TensorReader& reader, Part& part) const override {
    if (part.experts == 0 || part.rows % part.experts != 0 || part.columns % kMxGroup != 0) {
      fail(
          "quant_method is mxfp4, but {} is no stack of experts with a multiple of {} columns; "
          "check that config.json belongs to these weights",
          part.module, kMxGroup);
    }
    const Shape groups = {part.experts, part.rows / part.experts, part.stored_groups()};
    read_codes(reader, part.module + "_blocks", part,
               {groups[0], groups[1], groups[2], kMxGroup / 2});
    part.weight.scales = read_scales(reader, part.module + "_scales", part, {groups});
  }

 private:
  std::vector<NamePattern> ignored_;
};

}  // namespace

std::unique_ptr<Format> read_mxfp4_format(const Config& settings) {
  return std::make_unique<Mxfp4Format>(settings);
}

}  // namespace sailfin
