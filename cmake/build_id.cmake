# Run with `cmake -P` at build time: writes OUTPUT, which defines evaluator/plan/manifest.h.
# SOURCE_LIST is a file that names the sources, relative to ROOT.
file(STRINGS ${SOURCE_LIST} sources)
set(digests "${COMPILER}\n")
foreach(source IN LISTS sources)
  file(SHA256 ${ROOT}/${source} digest)
  string(APPEND digests "${digest} ${source}\n")
endforeach()
string(SHA256 id "${digests}")
string(SUBSTRING ${id} 0 16 id)
file(WRITE ${OUTPUT} "#include \"evaluator/plan/manifest.h\"
std::string_view kvstress::program_version() { return \"${VERSION}\"; }
std::string_view kvstress::build_id() { return \"${id}\"; }
")
