#pragma once

// The forms of weight that every product is tested in.

#include <array>
#include <cstdint>

#include "backends/quantized_layer.h"

namespace sailfin::harness {

inline constexpr Form kInt4InGroupsOf128 = {.group_size = 128};
inline constexpr Form kInt4InGroupsOf32WithZeroPoints = {
    .group_size = 32, .scale_type = ScaleType::kFloat16, .has_zero_points = true};
inline constexpr Form kInt4InActOrder = {
    .group_size = 64, .has_zero_points = true, .is_permuted = true};
inline constexpr Form kInt4ByChannel = {.scale_type = ScaleType::kFloat32};
inline constexpr Form kInt8ByChannel = {.coding = Coding::kInt8};
inline constexpr Form kInt8InActOrderWithZeroPoints = {.coding = Coding::kInt8,
                                                       .group_size = 128,
                                                       .scale_type = ScaleType::kBFloat16,
                                                       .has_zero_points = true,
                                                       .is_permuted = true};
inline constexpr Form kFp8WithUnroundedInputs = {.coding = Coding::kE4M3};
inline constexpr Form kFp8ByTensorWithStaticInputs = {.coding = Coding::kE4M3,
                                                      .block_rows = INT32_MAX,
                                                      .scale_type = ScaleType::kFloat32,
                                                      .input = InputScheme::kFp8Static};
inline constexpr Form kFp8ByChannelAndToken = {.coding = Coding::kE4M3,
                                               .input = InputScheme::kFp8PerToken};
inline constexpr Form kFp8InBlocks = {.coding = Coding::kE4M3,
                                      .group_size = 128,
                                      .block_rows = 128,
                                      .scale_type = ScaleType::kFloat32,
                                      .input = InputScheme::kFp8Per128};
inline constexpr Form kMxfp8 = {.coding = Coding::kE4M3,
                                .group_size = 32,
                                .scale_type = ScaleType::kPowerOfTwo,
                                .input = InputScheme::kFp8Per32};
inline constexpr Form kMxfp4 = {
    .coding = Coding::kE2M1, .group_size = 32, .scale_type = ScaleType::kPowerOfTwo};
inline constexpr Form kInt4InGroupsOf48 = {.group_size = 48, .has_zero_points = true};
inline constexpr Form kFp8InGroupsThatRowsDoNotShare = {
    .coding = Coding::kE4M3, .group_size = 128, .input = InputScheme::kFp8Per128};

/// What the share of a rank may look like.
inline constexpr std::array kFormsThatTakePadding = {
    Form{.group_size = 16, .has_zero_points = true, .is_permuted = true},
    Form{.coding = Coding::kInt8, .group_size = 16, .is_permuted = true},
    Form{.coding = Coding::kE4M3,
         .group_size = 16,
         .block_rows = 128,
         .scale_type = ScaleType::kFloat32,
         .is_permuted = true},
    Form{.coding = Coding::kE2M1,
         .group_size = 16,
         .scale_type = ScaleType::kPowerOfTwo,
         .is_permuted = true},
    // NVFP4
    Form{.coding = Coding::kE2M1, .group_size = 16, .scale_type = ScaleType::kFloat32}};

}  // namespace sailfin::harness
