#include <charconv>
#include <cstdlib>
#include <map>
#include <memory>
#include <string_view>

#include "checkpoint/hub/model_folder.h"
#include "checkpoint/tensors/weight_files.h"
#include "cli/commands/commands.h"
#include "cli/terminal/printable.h"
#include "core/error.h"
#include "engine/config/model_text.h"
#include "engine/memory/rehearsal.h"
#include "engine/pooling/pooling_source.h"
#include "options/compat/variables.h"
#include "options/engine_flags.h"

namespace sailfin {
namespace {

constexpr int kNotSupported = 2;
constexpr int kDoesNotFit = 3;

struct InspectOptions {
  EngineOptions engine;
  std::string gpu_memory;
};

/// Cards are sold in "GB" that are nearer to GiB, so all units are binary.
std::size_t parse_gpu_memory(const std::string& text) {
  constexpr double kMebibyte = 1 << 20;
  constexpr double kGibibyte = 1 << 30;
  constexpr double kLargest = kMebibyte * kGibibyte;
  const std::map<std::string_view, double> units = {{"GiB", kGibibyte}, {"GB", kGibibyte},
                                                    {"G", kGibibyte},   {"MiB", kMebibyte},
                                                    {"MB", kMebibyte},  {"M", kMebibyte}};
  double number = 0;
  std::string_view unit = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  if (unit.starts_with(' ')) unit.remove_prefix(1);
  const double bytes = units.contains(unit) ? number * units.at(unit) : 0;
  if (!(bytes >= 1 && bytes <= kLargest)) {
    fail("--gpu-memory must be a size such as 80GiB or 81559MiB, not '{}'", text);
  }
  return static_cast<std::size_t>(bytes);
}

/// A model's folder and the devices to plan for. Those that are here stay open.
struct Subject {
  HostResources resources;
  std::vector<PlannedDevice> devices;
};

/// Takes options with dummy weights, for which no weight is downloaded.
Subject find_subject(const EngineOptions& options, const std::string& gpu_memory) {
  Subject subject;
  if (gpu_memory.empty()) {
    subject.resources = gather_resources(options);
    subject.devices = plan_devices(subject.resources.devices);
    return subject;
  }
  if (options.device == "cpu") fail("--gpu-memory and --device cpu do not go together");
  subject.devices =
      plan_idle_gpus(parse_gpu_memory(gpu_memory), device_indices(options), numerics_of(options));
  subject.resources.folder =
      find_model_folder({options.model, options.revision, /*needs_weights=*/false});
  return subject;
}

void print_row(std::string_view label, std::string_view text) {
  fmt::print("{:<11}{}\n", fmt::format("{}:", label), terminal::printable(text));
}

void print_ranks(const MemoryForecast& forecast, const Layout& layout) {
  constexpr std::string_view kColumns = "{:<6}{:>12}{:>28}{:>14}{:>20}\n";
  fmt::print("\n");
  fmt::print(kColumns, "Rank", "Weights", "Activations and workspace", "Collectives",
             "KV cache per token");
  std::int64_t number = layout.local_ranks().first;
  for (const RankForecast& rank : forecast.ranks) {
    fmt::print(kColumns, number++, show_bytes(rank.weight_bytes), show_bytes(rank.step_bytes),
               rank.collective_bytes > 0 ? show_bytes(rank.collective_bytes) : "-",
               fmt::format("{} bytes", rank.bytes_per_token));
  }
  fmt::print("\n");
}

void print_cache(const MemoryForecast& forecast, const Settings& settings, int model_length) {
  const auto show_tokens = [&](std::int64_t tokens) {
    return fmt::format("{} tokens ({}{})", tokens,
                       show_bytes(tokens * forecast.ranks.front().bytes_per_token),
                       settings.layout.ranks() > 1 ? " on each rank" : "");
  };
  const int length = forecast.cache.max_length;
  print_row("KV cache", show_tokens(std::int64_t{forecast.cache.blocks} * settings.page_size));
  const std::int64_t host_tokens = forecast.host_tokens;
  print_row("Host tier", host_tokens == 0 ? "none" : show_tokens(host_tokens));
  if (forecast.state_bytes > 0) {
    print_row("States", fmt::format("{} of that for each request, so at most {} run at once",
                                    show_bytes(forecast.state_bytes), forecast.shortest_at_once));
  }
  print_row("Context", fmt::format("{} of the model's {} tokens, for {} at once at that length",
                                   length, model_length,
                                   forecast.longest_at_once == 1
                                       ? "1 request"
                                       : fmt::format("{} requests", forecast.longest_at_once)));
}

void print_support(const InspectOptions& options, const PlannedDevice& device, bool has_tokenizer,
                   bool has_weights) {
  print_row("Supported",
            has_tokenizer ? "yes" : "yes, but for token ids only, as there is no tokenizer.json");
  if (options.engine.load_format != "dummy") {
    print_row("Weights",
              has_weights ? "their names, types and shapes are right" : "not here, so not checked");
  }
  print_row("Device",
            fmt::format("{}, with {} of {} free", device.description,
                        show_bytes(device.memory.available), show_bytes(device.memory.total)));
}

void print_model(const ModelSpec& model) {
  print_row("Model", fmt::format("{} with {} layers", model.architecture, model.layers.size()));
}

int report_pooling(const InspectOptions& options, const Subject& subject,
                   const PoolingSource& source, bool has_weights) {
  print_model(source.spec.model);
  const PoolingPlan plan = plan_pooling(source, subject.devices);
  print_support(options, subject.devices.front(), source.text.tokenizer() != nullptr, has_weights);
  print_row("Gives", source.description());
  print_row("Types", name_of(plan.model.type));
  print_row("Memory", fmt::format("{} of weights, and {} of activations and workspace",
                                  show_bytes(plan.footprint.weight_bytes),
                                  show_bytes(plan.footprint.step_bytes)));
  print_row("Fits", plan.shortage ? "no: " + *plan.shortage : "yes");
  print_row("Context", fmt::format("{} of the model's {} tokens", source.max_length,
                                   source.spec.model.max_length));
  return plan.shortage ? kDoesNotFit : EXIT_SUCCESS;
}

/// Throws Error if the engine would refuse the model with these flags, however large the device.
int report(const InspectOptions& options, const Subject& subject) {
  const std::filesystem::path& folder = subject.resources.folder;
  // The hub's cache may hold some of the files, and a start would fetch the rest.
  const bool has_weights =
      std::filesystem::is_directory(options.engine.model) && holds_weights(folder);
  EngineOptions present = options.engine;
  if (!has_weights) present.load_format = "dummy";
  if (is_pooling(present, folder))
    return report_pooling(options, subject, {present, folder}, has_weights);
  const ModelSource model(present, folder);
  print_model(model.config);
  const PlannedDevice& device = subject.devices.front();
  const auto [settings, forecast, has_tokenizer] =
      rehearse_start(options.engine, model, subject.devices);

  print_support(options, device, has_tokenizer, has_weights);
  print_row("Types", fmt::format("{}, with a KV cache in {}", name_of(settings.type),
                                 name_of(settings.cache_type())));
  if (settings.layout.ranks() > 1) print_row("Ranks", settings.layout.description());
  print_ranks(forecast, settings.layout);
  print_row("Fits", forecast.shortage ? "no: " + *forecast.shortage : "yes");
  if (!forecast.shortage) print_cache(forecast, settings, model.config.max_length);
  if (settings.device != DeviceKind::kCpu) {
    print_row("Estimated", settings.layout.ranks_in_replica() > 1
                               ? "what the driver takes, and that NVLink joins the GPUs"
                               : "what the driver takes");
  }
  return forecast.shortage ? kDoesNotFit : EXIT_SUCCESS;
}

int inspect(InspectOptions options) {
  options.engine = with_foreign_variables(options.engine);
  check_options(options.engine);
  read_template_overrides(options.engine);
  EngineOptions dummy = options.engine;
  dummy.load_format = "dummy";
  const Subject subject = find_subject(dummy, options.gpu_memory);
  const std::filesystem::path& folder = subject.resources.folder;
  if (!std::filesystem::exists(folder / "config.json")) {
    fail("{} has no config.json; name a model's folder", folder.string());
  }
  try {
    return report(options, subject);
  } catch (const Error& error) {
    print_row("Supported", fmt::format("no: {}", error.what()));
    return kNotSupported;
  }
}

}  // namespace

Command inspect_command() {
  const auto options = std::make_shared<InspectOptions>();
  options->engine.offloads_kv_by_default = true;
  const std::vector<Flag> flags = {
      {"gpu-memory", &options->gpu_memory,
       "Plan for GPUs of this size, such as `80GiB`, in place of this machine's device."},
  };
  return {.name = "inspect",
          .summary = "Say whether a model is supported and fits, without loading its weights.",
          .flags = with_engine_flags(options->engine, flags),
          .run = [options] { return inspect(*options); }};
}

}  // namespace sailfin
