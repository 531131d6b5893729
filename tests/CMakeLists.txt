find_package(doctest REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC kvstress_common doctest::doctest)
target_compile_definitions(test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# Locales with a decimal comma, and with a decimal sign of two bytes, made without touching the system.
set(locales ${CMAKE_CURRENT_BINARY_DIR}/locales)
find_program(LOCALEDEF localedef)
foreach(name de_DE ps_AF)
  if(LOCALEDEF AND EXISTS /usr/share/i18n/locales/${name} AND NOT EXISTS ${locales}/${name}.UTF-8)
    file(MAKE_DIRECTORY ${locales})
    execute_process(COMMAND ${LOCALEDEF} -i ${name} -f UTF-8 ${locales}/${name}.UTF-8)
  endif()
endforeach()

# CTest knows only whole programs. So cases that skip say why in a list, and a last test is shown as
# skipped if there is one.
set(skips ${CMAKE_CURRENT_BINARY_DIR}/skips.txt)
add_test(NAME clear_skips COMMAND ${CMAKE_COMMAND} -E rm -f ${skips})
add_test(NAME every_case_ran COMMAND sh -c "! grep -s . \"$0\" || exit 77" ${skips})
set_tests_properties(clear_skips PROPERTIES FIXTURES_SETUP skips)
set_tests_properties(every_case_ran PROPERTIES FIXTURES_CLEANUP skips SKIP_RETURN_CODE 77)

# kvstress_add_test(<name> <command>...)
function(kvstress_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED skips ENVIRONMENT
    "KVSTRESS_PROGRAM=$<TARGET_FILE:kvstress>;KVSTRESS_SKIPS=${skips};KVSTRESS_LOCALES=${locales}")
endfunction()

# kvstress_test(<name> FOLDERS <folder>... LINKS <target>...): one test program for a layer.
function(kvstress_test name)
  cmake_parse_arguments(TEST "" "" "FOLDERS;LINKS" ${ARGN})
  add_executable(${name}_test)
  kvstress_folder_sources(${name}_test ${TEST_FOLDERS})
  target_link_libraries(${name}_test PRIVATE test_support ${TEST_LINKS})
  target_compile_options(${name}_test PRIVATE -O0)
  kvstress_add_test(${name} ${name}_test)
endfunction()

# Stands in for tests that cannot run here, and says why. In CI it fails.
function(kvstress_skipped_test name reason)
  kvstress_add_test(${name} sh -c
    "echo \"skipped: $0\" | tee -a \"$KVSTRESS_SKIPS\" && test -z \"$KVSTRESS_REQUIRE_DATA\" && exit 77"
    "${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

kvstress_test(common FOLDERS common)
kvstress_test(kernels FOLDERS kernels LINKS kvstress_kernels)
kvstress_test(tokenizer FOLDERS tokenizer LINKS kvstress_tokenizer kvstress_datasets)
target_include_directories(tokenizer_test SYSTEM PRIVATE ${ONIGURUMA_INCLUDE_DIRS})
kvstress_test(model FOLDERS engine/model LINKS kvstress_model)
kvstress_test(engine FOLDERS engine/forward engine/policies engine/sweep LINKS kvstress_sweep)
kvstress_test(datasets FOLDERS datasets LINKS kvstress_datasets)
kvstress_test(tasks FOLDERS tasks LINKS kvstress_tasks)
kvstress_test(reports FOLDERS reports evaluator/statistics evaluator/gate evaluator/search
              LINKS kvstress_cli)
kvstress_test(store FOLDERS evaluator/store LINKS kvstress_cli)
kvstress_test(cli FOLDERS evaluator/analyze evaluator/run evaluator/cli LINKS kvstress_cli)
add_dependencies(cli_test kvstress)
kvstress_test(servers FOLDERS evaluator/servers LINKS kvstress_cli)
target_sources(servers_test PRIVATE datasets/local_server.cpp evaluator/cli/program.cpp)
add_dependencies(servers_test kvstress)
set_tests_properties(cli PROPERTIES COST 1000)  # The longest, so a parallel run starts with it.

# Where the program has no Apache Arrow, its reader is still tested, with pyarrow's copy.
if(KVSTRESS_PYTHON AND NOT TARGET kvstress_arrow)
  execute_process(COMMAND ${KVSTRESS_INTERPRETER} -c "import pyarrow; print(*pyarrow.__path__)"
                  OUTPUT_VARIABLE pyarrow OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  kvstress_find_arrow("${pyarrow}")
endif()
if(TARGET kvstress_arrow)
  kvstress_test(arrow FOLDERS arrow LINKS kvstress_arrow)
  target_sources(arrow_test PRIVATE $<TARGET_OBJECTS:datasets_test>)
else()
  kvstress_skipped_test(arrow "the Parquet reader needs Apache Arrow, or pyarrow")
endif()

# kvstress_plant_bug(<output> <source> <sound text> <buggy text>): a copy of a source file with a
# bug in it. Linked before the library, it takes the place of the library's own.
function(kvstress_plant_bug output source sound buggy)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} sound_source)
  string(REPLACE "${sound}" "${buggy}" buggy_source "${sound_source}")
  if(buggy_source STREQUAL sound_source)
    message(FATAL_ERROR "The bug of ${output} can no longer be planted in ${source}")
  endif()
  file(CONFIGURE OUTPUT ${output} CONTENT "${buggy_source}" @ONLY)
endfunction()

# The emulator is built under AddressSanitizer, which excludes ThreadSanitizer.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  add_subdirectory(cuda)
endif()
add_subdirectory(python)
add_subdirectory(fuzz)

# Selection forgets to protect the first tokens. CI checks that the accuracy gate catches it.
kvstress_plant_bug(buggy_selection.cpp ${PROJECT_SOURCE_DIR}/kernels/selection.cpp
                   "tokens_seen, protection)" "tokens_seen, {0, protection.recent})")
add_executable(kvstress_planted_bug ${PROJECT_SOURCE_DIR}/evaluator/cli/main.cpp
               ${CMAKE_CURRENT_BINARY_DIR}/buggy_selection.cpp)
target_link_libraries(kvstress_planted_bug PRIVATE kvstress_cli)
