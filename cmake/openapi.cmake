# Builds the OpenAPI document into the server.
set(openapi_file ${PROJECT_SOURCE_DIR}/src/server/openapi.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${openapi_file})
file(READ ${openapi_file} openapi_text)
file(CONFIGURE OUTPUT openapi.cpp @ONLY CONTENT [[
#include "server/openapi.h"
std::string_view sailfin::openapi_document() { return R"json(@openapi_text@)json"; }
]])
target_sources(sailfin_server PRIVATE ${PROJECT_BINARY_DIR}/openapi.cpp)
