// For clang-tidy only. Clang 19 includes this header in every CUDA source, and CUDA 13 lacks it.
