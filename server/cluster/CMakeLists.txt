add_library(embedserve_cluster STATIC
  balance.cc cell.cc cell_reads.cc cell_service.cc changes.cc cluster.cc cluster_import.cc cut.cc
  etcd.cc feed.cc flags.cc front.cc hold.cc housekeeping.cc keeper.cc keeper_leading.cc
  membership.cc node.cc orders.cc overview.cc peer_service.cc placement_calls.cc planner.cc
  primary.cc registry.cc replica.cc shares.cc shipper.cc snapshot_calls.cc steps.cc table_calls.cc
  view.cc)
embedserve_schema(embedserve_cluster etcd.proto peer.proto state.proto)
target_link_libraries(embedserve_cluster PUBLIC embedserve_rpc embedserve_client
                      PRIVATE embedserve_wire absl::flags spdlog::spdlog)
