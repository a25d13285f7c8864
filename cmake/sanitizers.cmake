# Builds of the CPU's code under Clang's sanitizers. tests/fuzz/targets.mk runs the tests in them.
set(SAILFIN_SANITIZER OFF CACHE STRING "Build under a sanitizer: address (with UBSan), thread or OFF")

if(NOT SAILFIN_SANITIZER)
  return()
elseif(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR SAILFIN_CUDA)
  message(FATAL_ERROR "SAILFIN_SANITIZER needs -DCMAKE_CXX_COMPILER=clang++-19 -DSAILFIN_CUDA=OFF")
elseif(SAILFIN_SANITIZER STREQUAL "address")
  set(sanitizer_flags -fsanitize=address,undefined -fno-sanitize-recover=all)
  # ASan alone misses an index that is past a container's size but inside its memory.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(SAILFIN_SANITIZER STREQUAL "thread")
  set(sanitizer_flags -fsanitize=thread)
else()
  message(FATAL_ERROR "SAILFIN_SANITIZER is ${SAILFIN_SANITIZER}; use address, thread or OFF")
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG -gline-tables-only -fno-omit-frame-pointer")
add_compile_options(${sanitizer_flags})
add_link_options(${sanitizer_flags})
# A module gets the sanitizer's functions from the program that loads it. As a library, this comes
# after a target's own --no-undefined.
link_libraries(-Wl,-z,undefs)

# Clang mangles the name of the function behind fmt::format_to in another way than GCC, which built
# the system's libfmt. So its callers bring their own.
file(GLOB_RECURSE all_sources src/*.cpp)
foreach(source IN LISTS all_sources)
  file(STRINGS ${source} calls REGEX "fmt::format_to")
  if(calls)
    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS FMT_HEADER_ONLY)
  endif()
endforeach()
