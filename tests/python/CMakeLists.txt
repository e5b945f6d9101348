# One run for the whole folder, since importing torch takes longer than most of its files.
add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider
                             ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(
  python PROPERTIES LABELS python TIMEOUT 1200
  ENVIRONMENT "EMBEDSERVE_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_BINARY_DIR}/python")
