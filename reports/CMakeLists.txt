kvstress_layer(reports LINKS kvstress_records)

# The page's style and script become part of the program.
set(page ${CMAKE_CURRENT_SOURCE_DIR}/writers/html/page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page}.css ${page}.js)
file(READ ${page}.css style)
file(READ ${page}.js script)
file(CONFIGURE OUTPUT page_files.cpp @ONLY CONTENT [[
#include <string_view>
namespace kvstress {
std::string_view page_style() { return R"embedded(@style@)embedded"; }
std::string_view page_script() { return R"embedded(@script@)embedded"; }
}  // namespace kvstress
]])
target_sources(kvstress_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
