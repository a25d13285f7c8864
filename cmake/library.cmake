# lib/libsailfin.so, for C++ programs and the Python package.

file(GLOB binding_sources CONFIGURE_DEPENDS src/binding/*.cpp)
# Nothing in the library calls every method of Engine, so the linker is handed their object.
add_library(sailfin_library SHARED ${binding_sources} $<TARGET_OBJECTS:sailfin_api>)
set(library_exports ${PROJECT_SOURCE_DIR}/src/binding/exports.map)
set_target_properties(sailfin_library PROPERTIES OUTPUT_NAME sailfin LINKER_LANGUAGE CXX
                      LINK_DEPENDS ${library_exports})
target_link_libraries(sailfin_library PRIVATE sailfin_cli)
target_link_options(sailfin_library PRIVATE LINKER:--no-undefined LINKER:--as-needed
                    LINKER:--version-script=${library_exports})
