# The CUDA back end is a module that the program loads at run time: lib/libsailfin_cuda.so.

option(SAILFIN_HOPPER_ONLY "Leave out the code for other GPUs, which halves the CUDA build" OFF)

if(NOT SAILFIN_CUDA)
  return()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  find_program(nvcc NAMES $ENV{CUDACXX} nvcc PATHS /usr/local/cuda/bin NO_CACHE)
  if(NOT nvcc AND SAILFIN_CUDA STREQUAL "AUTO")
    message(STATUS "No nvcc was found: building without the CUDA back end")
    return()
  elseif(NOT nvcc)
    message(FATAL_ERROR "SAILFIN_CUDA is ON but no nvcc was found; set CUDACXX to its path")
  endif()
  set(CMAKE_CUDA_COMPILER ${nvcc})
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
string(REGEX MATCH "release ([0-9.]+)" nvcc_release "${nvcc_banner}")
if(CMAKE_MATCH_1 VERSION_LESS 12.4)
  set(problem "${CMAKE_CUDA_COMPILER} is older than CUDA 12.4; set CUDACXX to a newer nvcc")
  if(NOT SAILFIN_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR ${problem})
  endif()
  message(WARNING "Building without the CUDA back end: ${problem}")
  return()
endif()

# CMake 3.25 can spell neither sm_90a nor C++20 for nvcc, so both are named by hand.
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
set(SAILFIN_NVCC_FLAGS -gencode=arch=compute_90a,code=sm_90a --expt-relaxed-constexpr
    -Xptxas=-warn-spills)

file(GLOB cuda_sources CONFIGURE_DEPENDS src/backends/cuda/*.cpp src/backends/cuda/*.cu
     src/backends/cuda/*/*.cpp src/backends/cuda/*/*.cu)
list(FILTER cuda_sources EXCLUDE REGEX "/cuda/plans/")
add_library(sailfin_cuda MODULE ${cuda_sources})
target_compile_options(sailfin_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${SAILFIN_NVCC_FLAGS}>")
target_link_libraries(sailfin_cuda PRIVATE sailfin_cuda_plans CUDA::cudart_static CUDA::cublasLt)
target_link_options(sailfin_cuda PRIVATE LINKER:--no-undefined)

if(NOT SAILFIN_HOPPER_ONLY)
  # sm_80 code runs on all of Ampere and Ada; the driver compiles its PTX for later GPUs.
  set(portable_sources ${cuda_sources})
  list(FILTER portable_sources INCLUDE REGEX "\\.cu$")
  list(FILTER portable_sources EXCLUDE REGEX "/hopper_[^/]*$")
  set_source_files_properties(${portable_sources} PROPERTIES COMPILE_OPTIONS
    "-gencode=arch=compute_80,code=sm_80;-gencode=arch=compute_80,code=compute_80")
endif()
