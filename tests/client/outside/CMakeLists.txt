# A user's project, which a test builds against the installed package.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES C CXX)

find_package(embedserve 0.1 REQUIRED)
add_executable(outside main.cc)
target_link_libraries(outside PRIVATE embedserve::client)
