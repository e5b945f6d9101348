# Links no GPU back end: the program chooses the real one, and tests may choose the simulator.
add_library(embedserve_tables STATIC
  bags.cc batch.cc catalog.cc definition.cc draws.cc fetch.cc gradients.cc import.cc
  lifecycle.cc lookup.cc optimizer.cc push.cc quantize.cc read.cc reweigh.cc sample.cc scan.cc shards.cc
  share_sample.cc step.cc table.cc table_memory.cc upsert.cc values.cc
  hashed/directory.cc hashed/erase.cc hashed/key_index.cc hashed/key_write.cc hashed/key_writes.cc
  hashed/sightings.cc hashed/stand_ins.cc)
target_include_directories(embedserve_tables SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(embedserve_tables
  PUBLIC embedserve_proto embedserve_kernels embedserve_metrics absl::flat_hash_map absl::flat_hash_set
  PRIVATE embedserve_kernels_cpu embedserve_self_check spdlog::spdlog)
