// A network between client and server that a test can break.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

namespace embedserve::testing {

// Forwards TCP connections from one loopback port to another.
class Relay {
 public:
  // `target` is 127.0.0.1:PORT.
  explicit Relay(const std::string& target);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  const std::string& address() const { return address_; }

  // While set, nothing is read, as from a frozen peer.
  std::atomic<bool> stalled = false;
  // Makes the relay drop the server's next gRPC message, and close its connection.
  std::atomic<bool> lose_next_reply = false;
  std::atomic<int> connections = 0;
  std::atomic<int64_t> bytes_to_server = 0;

 private:
  void Forward(const std::stop_token& stop, int target_port);

  int listener_;
  std::string address_;
  std::jthread thread_;
};

}  // namespace embedserve::testing
