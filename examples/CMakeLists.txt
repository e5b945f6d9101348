add_library(embedserve_demo_ratings STATIC recommender/ratings.cc)
target_link_libraries(embedserve_demo_ratings PUBLIC absl::statusor absl::strings)

add_executable(embedserve_demo recommender/main.cc recommender/softmax.cc)
target_include_directories(embedserve_demo SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(embedserve_demo PRIVATE embedserve::client embedserve_demo_ratings
                                              absl::flags absl::flags_parse absl::str_format)
