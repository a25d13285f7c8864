#pragma once

namespace sailfin::cuda {

/// What the code that the calling thread's GPU runs was compiled for, such as 80 for sm_80. Throws
/// Error if this build has none for it.
int running_architecture();

}  // namespace sailfin::cuda
