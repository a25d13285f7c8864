# Programs that time the CUDA back end. They are for bench/rows.py, and no part of the product.

function(sailfin_gpu_benchmark name library)
  file(GLOB sources CONFIGURE_DEPENDS bench/${name}/*.cpp bench/${name}/*.cu)
  add_executable(${name} ${sources})
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${SAILFIN_NVCC_FLAGS}>")
  target_link_libraries(${name} PRIVATE ${library} CUDA::cudart_static)
endfunction()

if(TARGET sailfin_cuda)
  sailfin_gpu_benchmark(op_bench sailfin_backends)
  sailfin_gpu_benchmark(link_bench sailfin_cli)
endif()
