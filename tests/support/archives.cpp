#include "tests/support/archives.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>

#include <fmt/core.h>

namespace ebbkeep::test {
namespace {

sockaddr loopback_at(int port) {
  return std::bit_cast<sockaddr>(
      sockaddr_in{AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}});
}

Launch weed(const Folder& folder, int port) {
  folder.write("credentials", fmt::format("[default]\naws_access_key_id = {}\naws_secret_access_key = {}\n",
                                          S3Server::key_id, S3Server::secret));
  const std::string identities = folder.write(
      "s3.json",
      fmt::format(
          R"({{"identities": [{{"name": "test", "credentials": [{{"accessKey": "{}", "secretKey": "{}"}}], )"
          R"("actions": ["Admin", "Read", "Write", "List"]}}, )"
          R"({{"name": "reader", "credentials": [{{"accessKey": "{}", "secretKey": "{}"}}], "actions": ["Read", "List"]}}]}})",
          S3Server::key_id, S3Server::secret, S3Server::reader_key_id, S3Server::secret));
  const std::string home = folder.path();
  Launch launch{{"weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=" + home,
                 "-s3.config=" + identities, "-master.telemetry=false", "-master.peers=none",
                 "-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0", "-s3.port.iceberg=0",
                 fmt::format("-s3.port={}", port), "-s3.localSocket=" + home + "/s3.sock",
                 "-filer.localSocket=" + home + "/filer.sock"}};
  for (const char* name : {"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port",
                           "filer.port.grpc", "s3.port.grpc"}) {
    launch.command.push_back(fmt::format("-{}={}", name, free_port()));
  }
  return launch;
}

}  // namespace

S3Server::S3Server() : port_(free_port()), process_(weed(folder_, port_)) {
  const auto bucket = open("");
  archive::File content = bucket->scratch();
  // A PUT without a key creates the bucket. The first object takes longer, as its volumes have to be made.
  for (const char* key : {"", "ready"}) {
    if (!eventually([&] { return !failure_of([&] { bucket->put(key, content); }); })) {
      throw std::runtime_error("the S3 server did not start: " + process_.output());
    }
    content.write("ready");
  }
}

S3Server* S3Server::shared() {
  if (!needs_program("weed")) return nullptr;
  static S3Server server;
  return &server;
}

std::unique_ptr<archive::Store> S3Server::open(const std::string& folder, int through) const {
  const S3Settings settings{"us-east-1", fmt::format("http://127.0.0.1:{}", through != 0 ? through : port_),
                            folder_.path() / "credentials"};
  return archive::open_bucket({"cold", folder}, settings, {});
}

std::string S3Server::section(int through) const {
  return fmt::format("[s3]\nregion = \"us-east-1\"\nendpoint = \"http://127.0.0.1:{}\"\ncredentials_file = \"{}\"\n",
                     through != 0 ? through : port_, (folder_.path() / "credentials").string());
}

CuttingProxy::CuttingProxy(int target_port) : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr address = loopback_at(0);
  socklen_t size = sizeof address;
  checked(bind(listener_, &address, size), "bind");
  checked(getsockname(listener_, &address, &size), "getsockname");
  port_ = ntohs(std::bit_cast<sockaddr_in>(address).sin_port);
  checked(listen(listener_, 16), "listen");
  acceptor_ = std::jthread([this, target_port](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      pollfd waiting{.fd = listener_, .events = POLLIN};
      if (poll(&waiting, 1, 50) <= 0) continue;
      const int client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
      links_.emplace_back([this, client, target_port](const std::stop_token& end) { carry(end, client, target_port); });
    }
  });
}

void CuttingProxy::carry(const std::stop_token& stop, int accepted, int target_port) {
  const Descriptor client(accepted);
  const Descriptor server(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr address = loopback_at(target_port);
  if (connect(server, &address, sizeof address) != 0) return;
  std::array<char, 1024> bytes{};
  while (!stop.stop_requested()) {
    std::array<pollfd, 2> ends{{{.fd = client, .events = POLLIN}, {.fd = server, .events = POLLIN}}};
    if (poll(ends.data(), ends.size(), 50) <= 0) continue;
    const bool upward = ends[0].revents != 0;
    const ssize_t size = recv(upward ? client : server, bytes.data(), bytes.size(), 0);
    if (size <= 0 || send(upward ? server : client, bytes.data(), static_cast<std::size_t>(size), MSG_NOSIGNAL) != size)
      return;
    // The last bytes have gone through, so the server may carry out a request whose answer never arrives.
    if (upward && (budget_ -= size) < 0 && !stalls_) return;
    while (stalls_ && spent() && !stop.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds{20});
  }
}

std::filesystem::path archive_folder(const Site& site) {
  return site.folder().path() / "archive";
}

std::string to_folder(const Site& site) {
  return fmt::format("archive_to = \"file://{}\"\n", archive_folder(site).string());
}

std::vector<std::filesystem::path> archived_files(const Site& site) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(site.folder().path())) {
    if (entry.path().string().ends_with(".csv.zst")) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

void declare(Site& site, const std::string& toml) {
  site.configure(toml);
  site.must({"ensure", "--fix"});
}

Outcome restore_afresh(Site& site) {
  site.sql("DROP TABLE IF EXISTS back");
  return site.must({"restore", "t", "--into", "back", "--json"});
}

}  // namespace ebbkeep::test
