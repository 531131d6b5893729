pkg_check_modules(ONIGURUMA REQUIRED IMPORTED_TARGET oniguruma)
# Its pkg-config file would link the trainer as well.
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h REQUIRED)

kvstress_layer(tokenizer LINKS kvstress_common)
target_include_directories(kvstress_tokenizer SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
target_link_libraries(kvstress_tokenizer PRIVATE PkgConfig::ONIGURUMA ${SENTENCEPIECE_LIBRARY})
