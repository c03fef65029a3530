#include "tests/support/clusters.h"

#include <cstdlib>
#include <stdexcept>

#include <fmt/core.h>

namespace ebbkeep::test {
namespace {

constexpr int cluster_size = 3;
constexpr const char* galera_provider = "/usr/lib/galera/libgalera_smm.so";

}  // namespace

bool CitusCluster::available() {
  return needs_extension("citus");
}

CitusCluster::CitusCluster(const ServerOptions& options) {
  ServerOptions own = options;
  own.settings.insert(own.settings.begin(),
                      {"shared_preload_libraries=citus", "citus.shard_count=4", "citus.local_hostname=127.0.0.1",
                       "citus.enable_statistics_collection=off"});
  for (int node = 0; node < cluster_size; ++node)
    nodes_.push_back(std::make_unique<DatabaseServer>(Backend::postgres, own));
}

std::unique_ptr<Site> CitusCluster::site() {
  auto site = std::make_unique<Site>(coordinator(), Backend::postgres);
  site->admin("CREATE EXTENSION citus");
  site->admin(fmt::format("SELECT citus_set_coordinator_host('127.0.0.1', {})", coordinator().port()));
  for (std::size_t index = 0; index + 1 < nodes_.size(); ++index) {
    const auto db = worker(index).connect();
    db->run(fmt::format("CREATE ROLE {} LOGIN", site->user()));
    db->run(fmt::format("CREATE DATABASE {} OWNER {}", site->database(), site->user()));
    worker(index).connect(site->database())->run("CREATE EXTENSION citus");
    site->admin(fmt::format("SELECT citus_add_node('127.0.0.1', {})", worker(index).port()));
  }
  return site;
}

bool GaleraCluster::available() {
  return needs(std::filesystem::exists(galera_provider) && std::filesystem::exists(mysql_program("wsrep_sst_rsync")) &&
                   std::getenv("EBBKEEP_MYSQL_BIN") == nullptr,
               "Galera");
}

GaleraCluster::GaleraCluster(const ServerOptions& options) {
  std::string first;
  for (int index = 0; index < cluster_size; ++index) {
    const std::string address = fmt::format("127.0.0.1:{}", free_port());
    ServerOptions own = options;
    own.settings.insert(
        own.settings.begin(),
        {"wsrep-on=ON", fmt::format("wsrep-provider={}", galera_provider), "wsrep-cluster-address=gcomm://" + first,
         "wsrep-node-address=" + address, fmt::format("wsrep-node-name=node{}", index),
         fmt::format("wsrep-sst-receive-address=127.0.0.1:{}", free_port()), "binlog-format=ROW",
         "innodb-autoinc-lock-mode=2", "wsrep-sync-wait=7",
         fmt::format("wsrep-provider-options=gcache.size=8M;gmcast.listen_addr=tcp://{};ist.recv_addr=127.0.0.1:{}",
                     address, free_port())});
    nodes_.push_back(std::make_unique<DatabaseServer>(Backend::mysql, own));
    const auto db = nodes_.back()->connect();
    if (!eventually(
            [&] { return db->row("SHOW STATUS LIKE 'wsrep_local_state_comment'")["Value"].text() == "Synced"; })) {
      throw std::runtime_error("a Galera node did not join:\n" + nodes_.back()->log());
    }
    if (index == 0) first = address;
  }
}

}  // namespace ebbkeep::test
