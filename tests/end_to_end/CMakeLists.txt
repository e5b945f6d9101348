find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

add_test(NAME Smoke
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/smoke_test.py
                 --server=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/embedserve)
set_tests_properties(Smoke PROPERTIES LABELS end_to_end SKIP_RETURN_CODE 77 TIMEOUT 300)
