cmake_minimum_required(VERSION 3.25)
project(sailfin VERSION 0.1.0 LANGUAGES CXX)

set(SAILFIN_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO (if nvcc is found)")
option(SAILFIN_TESTS "Build the tests" ON)
option(SAILFIN_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/components.cmake)

# Each component may use those above it, and never those below.
sailfin_component(core core fmt::fmt spdlog::spdlog nlohmann_json::nlohmann_json Threads::Threads)
sailfin_component(ops ops sailfin_core)
sailfin_component(cpu backends/cpu sailfin_ops PkgConfig::HIGHWAY)
sailfin_component(cuda_plans backends/cuda/plans sailfin_ops)
include(cmake/cuda.cmake)
sailfin_component(backends backends sailfin_cpu ${CMAKE_DL_LIBS})
sailfin_component(hub checkpoint/hub sailfin_core CURL::libcurl OpenSSL::Crypto)
sailfin_component(checkpoint checkpoint sailfin_ops PkgConfig::PCRE2)
file(GLOB format_sources CONFIGURE_DEPENDS src/checkpoint/formats/*.cpp)
target_sources(sailfin_checkpoint PRIVATE ${format_sources})
sailfin_component(models models sailfin_checkpoint)
sailfin_component(tokenizer text/tokenizer sailfin_core PkgConfig::PCRE2 PkgConfig::UTF8PROC)
sailfin_component(template text/template sailfin_core PkgConfig::UTF8PROC)
sailfin_component(reply text/reply sailfin_core)
sailfin_component(scheduler scheduler sailfin_core)
sailfin_component(distributed distributed sailfin_ops Boost::headers)
sailfin_component(engine engine sailfin_distributed sailfin_backends sailfin_hub sailfin_models sailfin_tokenizer
                  sailfin_template sailfin_scheduler)
sailfin_component(server server sailfin_engine sailfin_reply Boost::headers OpenSSL::Crypto
                  PkgConfig::PROMETHEUS)
sailfin_component(bench cli/bench sailfin_server CURL::libcurl)
sailfin_component(cli cli sailfin_bench CLI11::CLI11)

add_executable(sailfin src/cli/main.cpp)
target_link_libraries(sailfin PRIVATE sailfin_cli)
