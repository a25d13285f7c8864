# Builds text files into the server.

# Defines `std::string_view NAME()`, which HEADER declares, as the files one after the other.
function(sailfin_embed name header)
  set(text "")
  foreach(file IN LISTS ARGN)
    set(path ${PROJECT_SOURCE_DIR}/src/server/${file})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} part)
    string(APPEND text "${part}")
  endforeach()
  file(CONFIGURE OUTPUT ${name}.cpp @ONLY CONTENT [[
#include "server/@header@"
std::string_view sailfin::@name@() { return R"embedded(@text@)embedded"; }
]])
  target_sources(sailfin_server PRIVATE ${PROJECT_BINARY_DIR}/${name}.cpp)
endfunction()

sailfin_embed(openapi_document openapi.h openapi.json)
sailfin_embed(page_markup page/files.h page/index.html)
sailfin_embed(page_style page/files.h page/page.css)
sailfin_embed(page_script page/files.h page/elements.js page/units.js page/server.js page/reply.js
              page/attachments.js page/chat.js page/charts.js page/main.js)
