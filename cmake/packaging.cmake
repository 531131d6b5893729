# `cmake --install` and the Debian package. The wheel has a component of its own.
include(GNUInstallDirs)

# Libraries outside the system's folders, such as a conda environment's, are found where they were.
set_target_properties(kvstress PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS kvstress COMPONENT program)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md CITATION.cff TYPE DOC COMPONENT program)
install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT program)
install(DIRECTORY docs examples TYPE DOC USE_SOURCE_PERMISSIONS COMPONENT program
        PATTERN __pycache__ EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} ${PROJECT_NAME} program /)
set(CPACK_PACKAGE_CONTACT "The kvstress authors")
set(CPACK_PACKAGE_DESCRIPTION
    "kvstress buries a key under thousands of tokens, decodes through a cache from
which entries are really evicted, and reports how often the key comes back,
beside the standard zero-shot tasks.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# dpkg-shlibdeps reads the libraries off the program. Downloads also need the root certificates.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
# Or `package_source` would pack the build, the runs and the history too.
set(CPACK_SOURCE_IGNORE_FILES
    "^${PROJECT_SOURCE_DIR}/(build[^/]*|runs|data|[.]git|[.]venv|[.][a-z]+_cache)(/|$)")
include(CPack)
