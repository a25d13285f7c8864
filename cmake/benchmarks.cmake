# Programs that time the parsers for bench/parsers.py, and the CUDA back end for bench/rows.py. They
# are no part of the product.

add_executable(parser_bench EXCLUDE_FROM_ALL bench/parser_bench/main.cpp)
target_link_libraries(parser_bench PRIVATE sailfin_grammar sailfin_chat_formats sailfin_template)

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
