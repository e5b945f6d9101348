// The server's end of the local socket.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "proto/local_socket.h"
#include "server/rpc/shared_buffers.h"
#include "server/rpc/tokens.h"

namespace embedserve::server {

// Hands out buffers on a thread of its own, and drops a client's when its connection closes.
class LocalListener {
 public:
  // `buffers` must outlive the listener. Any role will do, since a buffer by itself gives
  // access to nothing.
  static absl::StatusOr<std::unique_ptr<LocalListener>> Start(SharedBuffers& buffers,
                                                              Tokens tokens);

  LocalListener(const LocalListener&) = delete;
  LocalListener& operator=(const LocalListener&) = delete;
  ~LocalListener();

  const std::string& name() const { return name_; }

 private:
  struct Client {
    Descriptor socket;
    bool admitted = false;
    absl::flat_hash_map<uint64_t, int64_t> sizes;  // Of its buffers, by id.
  };

  LocalListener(SharedBuffers& buffers, Tokens tokens, std::string name, Descriptor socket,
                Descriptor stop);

  void Serve();
  // Each returns whether to keep the connection.
  bool Hear(Client& client);
  bool Grant(Client& client, int64_t bytes);

  SharedBuffers& buffers_;
  const Tokens tokens_;
  const std::string name_;
  const Descriptor socket_;
  const Descriptor stop_;  // An eventfd.
  std::jthread thread_;
};

}  // namespace embedserve::server
