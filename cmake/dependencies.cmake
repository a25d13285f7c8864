find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-cpp)

# Gloo's own CMake package would add the libraries of transports that are not used.
find_path(GLOO_INCLUDE_DIR gloo/alltoallv.h)
find_library(GLOO_LIBRARY gloo)
if(NOT GLOO_INCLUDE_DIR OR NOT GLOO_LIBRARY)
  set(GLOO_LIBRARY OFF)
  message(STATUS "No Gloo was found: CPUs will not serve a model across hosts")
endif()

execute_process(
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/build_xgrammar.sh ${sailfin_cache} ${CMAKE_CXX_COMPILER}
  OUTPUT_VARIABLE xgrammar_folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE xgrammar_status)
if(NOT xgrammar_status EQUAL 0)
  message(FATAL_ERROR "XGrammar could not be fetched and built; the lines above say why")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scripts/build_xgrammar.sh)
add_library(xgrammar STATIC IMPORTED)
set_target_properties(xgrammar PROPERTIES IMPORTED_LOCATION ${xgrammar_folder}/libxgrammar.a
                      INTERFACE_INCLUDE_DIRECTORIES ${xgrammar_folder}/include)

if(SAILFIN_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()
