
kvstress_layer(model FOLDERS model LINKS kvstress_common)
kvstress_layer(engine HOT FOLDERS cache policies forward LINKS kvstress_model kvstress_kernels)
kvstress_layer(sweep FOLDERS sweep LINKS kvstress_engine)

# A method's file declares its factory by its name, so that registering it is one entry in a table.
file(GLOB methods CONFIGURE_DEPENDS policies/methods/*.cpp)
list(TRANSFORM methods REPLACE ".*/(.*)\\.cpp" "std::unique_ptr<Scorer> make_\\1(Options&)")
list(JOIN methods ";\n" declarations)
file(CONFIGURE OUTPUT generated/engine/policies/factories.h CONTENT
     "#pragma once\n#include \"engine/policies/scorer.h\"\nnamespace kvstress {\n${declarations};\n}\n")
target_include_directories(kvstress_engine SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
