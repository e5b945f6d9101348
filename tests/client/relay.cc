#include "tests/client/relay.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

namespace embedserve::testing {
namespace {

int Checked(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "relay");
  return result;
}

int Open(int port, int (*attach)(int, const sockaddr*, socklen_t)) {
  const int fd = Checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  Checked(attach(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address)));
  return fd;
}

// `frames` starts with the header of an HTTP/2 frame: three bytes of length, then the type.
bool HasDataFrame(std::span<const uint8_t> frames) {
  constexpr size_t kHeaderBytes = 9;
  for (size_t at = 0; at + kHeaderBytes <= frames.size();
       at += kHeaderBytes + (frames[at] << 16 | frames[at + 1] << 8 | frames[at + 2])) {
    if (frames[at + 3] == 0) return true;
  }
  return false;
}

}  // namespace

Relay::Relay(const std::string& target) : listener_(Open(0, bind)) {
  Checked(listen(listener_, SOMAXCONN));
  sockaddr_in own = {};
  socklen_t size = sizeof(own);
  Checked(getsockname(listener_, reinterpret_cast<sockaddr*>(&own), &size));
  address_ = "127.0.0.1:" + std::to_string(ntohs(own.sin_port));
  const int port = std::stoi(target.substr(target.rfind(':') + 1));
  thread_ = std::jthread([this, port](const std::stop_token& stop) { Forward(stop, port); });
}

Relay::~Relay() {
  thread_ = {};
  close(listener_);
}

void Relay::Forward(const std::stop_token& stop, int target_port) {
  // The listener and a blank, then a client's socket and its server's, pair after pair.
  std::vector<pollfd> fds = {{listener_, POLLIN}, {-1}};
  std::vector<uint8_t> buffer(1 << 16);
  while (!stop.stop_requested()) {
    if (poll(fds.data(), fds.size(), 5) <= 0 || stalled) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      continue;
    }
    for (size_t i = 2; i < fds.size(); ++i) {
      if (fds[i].revents == 0 || fds[i].fd < 0) continue;
      const bool from_server = i % 2 == 1;
      const ssize_t size = read(fds[i].fd, buffer.data(), buffer.size());
      if (size <= 0 || (from_server && HasDataFrame(std::span(buffer).first(size)) &&
                        lose_next_reply.exchange(false))) {
        for (const size_t end : {i, i ^ 1}) close(std::exchange(fds[end].fd, -1));
        continue;
      }
      if (!from_server) bytes_to_server += size;
      send(fds[i ^ 1].fd, buffer.data(), size, MSG_NOSIGNAL);
    }
    if (fds[0].revents != 0) {
      fds.push_back({Checked(accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)), POLLIN});
      fds.push_back({Open(target_port, connect), POLLIN});
      ++connections;
    }
  }
  for (size_t i = 2; i < fds.size(); ++i) {
    if (fds[i].fd >= 0) close(fds[i].fd);
  }
}

}  // namespace embedserve::testing
