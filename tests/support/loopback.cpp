#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <atomic>

#include "tests/support/descriptor.h"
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
    const Descriptor probe{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    const int on = 1;
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (binds(probe, loopback(port))) return port;
  }
  throw std::runtime_error("no free port from " + std::to_string(first));
}

std::string http_get(int port, const std::string& target) {
  const Descriptor peer{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const timeval patience{.tv_sec = 10};
  setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const sockaddr_in address = loopback(port);
  if (::connect(peer, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return "";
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

}  // namespace ebbkeep::test
