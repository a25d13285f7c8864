#pragma once

#include "backends/cuda/queue.h"
#include "ops/image_rows.h"

namespace sailfin::cuda {

template <FillsRows Args>
void launch_fill_rows(const Queue& queue, const Args& args);

}  // namespace sailfin::cuda
