# The manual's blocks and links.
embedserve_pytest(docs)

# One block is a project that uses the installed library, and needs this one's tools.
list(JOIN CMAKE_PREFIX_PATH : prefixes)
set(flags ${CMAKE_CXX_FLAGS})
if(EMBEDSERVE_SANITIZE)
  string(APPEND flags " -fsanitize=${EMBEDSERVE_SANITIZE}")
endif()
set_property(TEST docs.test_blocks APPEND PROPERTY ENVIRONMENT
             "CMAKE_GENERATOR=${CMAKE_GENERATOR}" "CMAKE_PREFIX_PATH=${prefixes}"
             "CXX=${CMAKE_CXX_COMPILER}" "CXXFLAGS=${flags}")
