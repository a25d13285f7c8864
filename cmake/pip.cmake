# What `make configure` does, for a build that pip has started. It installs no system package.

set(scripts ${CMAKE_CURRENT_SOURCE_DIR}/scripts)
set(ENV{PYTHON} ${Python_EXECUTABLE})

# Whoever sets CMAKE_PREFIX_PATH has libraries that dpkg does not know.
if(NOT DEFINED ENV{CMAKE_PREFIX_PATH})
  execute_process(COMMAND ${scripts}/install_packages.sh --list compile OUTPUT_VARIABLE missing
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  if(missing)
    message(FATAL_ERROR "Building Sailfin needs packages that are missing. Install them with\n"
                        "  sudo apt-get install ${missing}\n"
                        "or set CMAKE_PREFIX_PATH to where their equivalents are.")
  endif()
endif()

# A fetched toolkit is kept here, for every checkout.
set(sailfin_cache $ENV{XDG_CACHE_HOME}/sailfin)
if("$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(sailfin_cache $ENV{HOME}/.cache/sailfin)
endif()
if(NOT SAILFIN_CUDA MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "SAILFIN_CUDA is '${SAILFIN_CUDA}'; use AUTO, ON or OFF")
endif()
execute_process(COMMAND ${scripts}/find_nvcc.sh ${SAILFIN_CUDA} ${sailfin_cache}
                OUTPUT_VARIABLE found_nvcc OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
if(found_nvcc)
  set(ENV{CUDACXX} ${found_nvcc})
else()
  set(SAILFIN_CUDA OFF CACHE STRING "" FORCE)
endif()
