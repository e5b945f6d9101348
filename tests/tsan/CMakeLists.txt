add_library(tsan_annotations OBJECT EXCLUDE_FROM_ALL grpc.cc mutex.cc status.cc)
target_link_libraries(tsan_annotations PUBLIC absl::status absl::synchronization ${CMAKE_DL_LIBS})
if(NOT EMBEDSERVE_SANITIZE STREQUAL thread)
  return()
endif()

# Every program links one of these.
foreach(library embedserve_kernels embedserve_proto)
  target_link_libraries(${library} INTERFACE $<BUILD_INTERFACE:tsan_annotations>
                        $<BUILD_INTERFACE:$<TARGET_OBJECTS:tsan_annotations>>)
endforeach()
embedserve_test(tsan_test SOURCES planted_races_test.cc LIBRARIES tsan_annotations)
