embedserve_test(
  client_test
  SOURCES calls_test.cc durability_test.cc hashed_test.cc pieces_test.cc programs_test.cc
          relay.cc shared_test.cc throttle_test.cc transport_test.cc
  LIBRARIES embedserve::client embedserve_demo_ratings embedserve_test_server absl::random_random
            absl::synchronization)
add_dependencies(client_test embedctl embedserve_demo)
embedserve_pytest(client)
set_property(SOURCE programs_test.cc PROPERTY COMPILE_DEFINITIONS BUILD_DIR="${PROJECT_BINARY_DIR}")
