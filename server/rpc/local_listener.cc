#include "server/rpc/local_listener.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/status.h"
#include "server/rpc/access.h"

namespace embedserve::server {
namespace {

// Leaves gRPC most of the usual 1,024 descriptors.
constexpr size_t kMaxClients = 256;

}  // namespace

absl::StatusOr<std::unique_ptr<LocalListener>> LocalListener::Start(SharedBuffers& buffers,
                                                                    Tokens tokens) {
  // With a name of its own, no other server is ever taken for this one.
  ASSIGN_OR_RETURN(const uint64_t id, UnguessableId());
  std::string name = absl::StrCat(kLocalSocketPrefix, absl::Hex(id));
  ASSIGN_OR_RETURN(Descriptor socket, ListenLocally(name));
  Descriptor stop(eventfd(0, EFD_CLOEXEC));
  if (!stop.valid()) return absl::ErrnoToStatus(errno, "eventfd");
  return std::unique_ptr<LocalListener>(new LocalListener(
      buffers, std::move(tokens), std::move(name), std::move(socket), std::move(stop)));
}

LocalListener::LocalListener(SharedBuffers& buffers, Tokens tokens, std::string name,
                             Descriptor socket, Descriptor stop)
    : buffers_(buffers),
      tokens_(std::move(tokens)),
      name_(std::move(name)),
      socket_(std::move(socket)),
      stop_(std::move(stop)),
      thread_([this] { Serve(); }) {}

LocalListener::~LocalListener() { eventfd_write(stop_.get(), 1); }

void LocalListener::Serve() {
  std::vector<Client> clients;
  std::vector<pollfd> events;
  while (true) {
    events.clear();
    for (const Client& client : clients) events.push_back({client.socket.get(), POLLIN});
    events.push_back({stop_.get(), POLLIN});
    events.push_back({socket_.get(), POLLIN});
    if (poll(events.data(), events.size(), -1) < 0) continue;
    if (events[clients.size()].revents != 0) return;

    for (size_t i = 0; i < clients.size(); ++i) {
      if (events[i].revents == 0 || Hear(clients[i])) continue;
      for (const auto& [id, bytes] : clients[i].sizes) buffers_.Drop(id);
      clients[i].socket = Descriptor();
    }
    std::erase_if(clients, [](const Client& client) { return !client.socket.valid(); });

    if (events.back().revents == 0) continue;
    absl::StatusOr<Descriptor> accepted = AcceptLocally(socket_);
    // Without a free descriptor the connection stays pending, and polling would spin.
    if (absl::IsResourceExhausted(accepted.status())) absl::SleepFor(absl::Milliseconds(10));
    if (accepted.ok() && clients.size() < kMaxClients) clients.push_back({*std::move(accepted)});
  }
}

bool LocalListener::Hear(Client& client) {
  if (!client.admitted) {
    const std::optional<std::string> header = ReceiveText(client.socket);
    client.admitted = header && tokens_.RoleOf(*header).has_value();
    return client.admitted;
  }
  const std::optional<BufferNote> note = ReceiveNote(client.socket);
  if (!note) return false;
  if (note->id == 0) return Grant(client, note->bytes);
  if (client.sizes.erase(note->id) == 0) return false;
  buffers_.Drop(note->id);
  return true;
}

bool LocalListener::Grant(Client& client, int64_t bytes) {
  int64_t allowance = buffers_.budget() / 2;  // So that one client cannot shut the others out.
  for (const auto& [id, size] : client.sizes) allowance -= size;
  if (bytes > allowance || std::ssize(client.sizes) >= kMaxSharedBuffers) {
    return SendNote(client.socket, {});
  }
  const absl::StatusOr<SharedBuffers::Made> made = buffers_.Make(bytes);
  if (!made.ok()) return SendNote(client.socket, {});
  client.sizes[made->id] = bytes;
  return SendNote(client.socket, {made->id, bytes}, made->file);
}

}  // namespace embedserve::server
