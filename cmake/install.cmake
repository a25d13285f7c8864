# What `cmake --install` holds. A wheel takes the component `runtime`.

include(CMakePackageConfigHelpers)

set(modules)
foreach(module sailfin_cuda sailfin_gloo sailfin_ucx)
  if(TARGET ${module})
    list(APPEND modules ${module})
  endif()
endforeach()
add_custom_target(product)
add_dependencies(product sailfin sailfin_library ${modules})

# Linked as they are installed, or CMake would pad their run path with the working folder.
set_target_properties(sailfin sailfin_library ${modules} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH "${CMAKE_BUILD_RPATH}" INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(sailfin_library PROPERTIES EXPORT_NAME sailfin)
target_compile_features(sailfin_library INTERFACE cxx_std_20)

# Always bin and lib, on any distribution: that is where module_path looks.
install(TARGETS sailfin DESTINATION bin COMPONENT runtime)
install(TARGETS ${modules} DESTINATION lib COMPONENT runtime)
install(TARGETS sailfin_library EXPORT sailfin DESTINATION lib COMPONENT runtime
        INCLUDES DESTINATION include)

install(DIRECTORY include/sailfin DESTINATION include COMPONENT development)
install(EXPORT sailfin NAMESPACE sailfin:: FILE sailfin-config.cmake DESTINATION lib/cmake/sailfin
        COMPONENT development)
write_basic_package_version_file(sailfin-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/sailfin-config-version.cmake DESTINATION lib/cmake/sailfin
        COMPONENT development)
