find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

add_test(NAME Smoke COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/smoke_test.py)
set_tests_properties(Smoke PROPERTIES LABELS end_to_end SKIP_RETURN_CODE 77 TIMEOUT 300
                     ENVIRONMENT EMBEDSERVE_BUILD=${PROJECT_BINARY_DIR})
