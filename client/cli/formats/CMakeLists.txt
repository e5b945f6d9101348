# The files that embedctl imports and exports. No gRPC.
add_library(
  embedserve_formats STATIC
  cursor.cc
  fields.cc
  input_file.cc
  matrix.cc
  npy.cc
  reader.cc
  safetensors.cc
  word_vectors.cc)
target_link_libraries(embedserve_formats PUBLIC embedserve_proto)
