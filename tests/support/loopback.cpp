#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <list>
#include <span>
#include <utility>

#include "tests/support/descriptor.h"
#include "tests/support/relay.h"
#include "tests/support/servers.h"

namespace ebbkeep::test {
namespace {

sockaddr_in loopback(int port) {
  return {.sin_family = AF_INET,
          .sin_port = htons(static_cast<std::uint16_t>(port)),
          .sin_addr = {.s_addr = htonl(INADDR_LOOPBACK)}};
}

template <class Address>
bool binds(int socket, const Address& address) {
  return bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

int tcp_socket() {
  const int made = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return made;
}

bool connects(int socket, int port) {
  const sockaddr_in address = loopback(port);
  return ::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

/// Passes on what has arrived. False once either side has closed.
bool forward(int from, int to, const std::function<void(std::span<char>)>& inspect) {
  std::array<char, 65536> block;
  const ssize_t got = recv(from, block.data(), block.size(), MSG_DONTWAIT);
  if (got < 0) return errno == EAGAIN;
  if (got > 0) inspect({block.data(), static_cast<std::size_t>(got)});
  return got > 0 && send(to, block.data(), static_cast<std::size_t>(got), MSG_NOSIGNAL) == got;
}

struct Link {
  Link(int accepted, int freezes) : client(accepted), made_after(freezes) {}

  Descriptor client;
  Descriptor server{tcp_socket()};
  int made_after;  ///< How many freezes.
  mutable bool greeted = false;
};

/// Claims a block of ports among the test programs on this host, with an abstract socket that is never closed.
bool claim(int first_port) {
  sockaddr_un address{.sun_family = AF_UNIX};
  ("ebbkeep-test-ports-" + std::to_string(first_port)).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const Descriptor holder{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  return binds(holder, address) && dup(holder) >= 0;
}

}  // namespace

int free_port() {
  // Below the ephemeral range, so that no outgoing connection takes the port of a server that is restarting.
  constexpr int block = 250;
  static const int first = [] {
    int port = 20000;
    while (!claim(port)) port += block;
    return port;
  }();
  static std::atomic<int> count;
  for (int attempt = 0; attempt < block; ++attempt) {
    const int port = first + count++ % block;
    if (binds(Descriptor{tcp_socket()}, loopback(port))) return port;
  }
  throw std::runtime_error("no free port from " + std::to_string(first));
}

std::string http_get(int port, const std::string& target) {
  const Descriptor peer{tcp_socket()};
  const timeval patience{.tv_sec = 10};
  setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  if (!connects(peer, port)) return "";
  const std::string request = "GET " + target + " HTTP/1.0\r\n\r\n";
  send(peer, request.data(), request.size(), MSG_NOSIGNAL);

  std::string answer;
  std::array<char, 65536> block;
  for (ssize_t got = 0; (got = recv(peer, block.data(), block.size(), 0)) > 0;) {
    answer.append(block.data(), static_cast<std::size_t>(got));
  }
  const auto body = answer.find("\r\n\r\n");
  return body == std::string::npos ? "" : answer.substr(body + 4);
}

Relay::Relay(int target_port) : port_(free_port()), listener_(tcp_socket()) {
  checked(binds(listener_, loopback(port_)) ? listen(listener_, 64) : -1, "listen");
  thread_ = std::jthread{[this, target_port](const std::stop_token& stop) { carry(stop, target_port); }};
}

void Relay::carry(const std::stop_token& stop, int target_port) {
  std::list<Link> links;
  const auto live = [&](const Link& link) { return !dark_ && link.made_after == freezes_; };
  while (!stop.stop_requested()) {
    std::vector<pollfd> watched{{.fd = listener_, .events = POLLIN}};
    for (const Link& link : links) {
      if (!live(link)) continue;
      watched.push_back({.fd = link.client, .events = POLLIN});
      watched.push_back({.fd = link.server, .events = POLLIN});
    }
    poll(watched.data(), watched.size(), 20);
    if (watched[0].revents != 0) {
      links.emplace_back(accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC), freezes_);
      if (!connects(links.back().server, target_port)) links.pop_back();
    }
    links.remove_if([&](const Link& link) {
      const auto count = [&](std::span<char> bytes) { sent_ += bytes.size(); };
      const auto greet = [&](std::span<char> bytes) {
        // After the header and the protocol's number come the version, a NUL, and an id of four bytes, low one first.
        if (!std::exchange(link.greeted, true) && renumbers_)
          *(std::find(bytes.begin() + 5, bytes.end(), '\0') + 4) = 1;
      };
      return live(link) && !(forward(link.client, link.server, count) && forward(link.server, link.client, greet));
    });
  }
}

}  // namespace ebbkeep::test
