#include "tests/support/clusters.h"

#include <array>
#include <stdexcept>

#include <fmt/core.h>

namespace ebbkeep::test {
namespace {

constexpr int cluster_size = 3;
constexpr const char* galera_provider = "/usr/lib/galera/libgalera_smm.so";
constexpr int shard_count = 4;

void await_synced(const DatabaseServer& node) {
  const auto db = node.connect();
  if (!eventually([&] { return db->row("SHOW STATUS LIKE 'wsrep_local_state_comment'")["Value"].text() == "Synced"; }))
    throw std::runtime_error("a Galera node did not join:\n" + node.log());
}

}  // namespace

bool CitusCluster::available() {
  return needs_extension("citus");
}

CitusCluster::CitusCluster(const ServerOptions& options) {
  ServerOptions own = options;
  own.settings.insert(own.settings.begin(),
                      {"shared_preload_libraries=citus", fmt::format("citus.shard_count={}", shard_count),
                       "citus.local_hostname=127.0.0.1", "citus.enable_statistics_collection=off"});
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

CitusCluster& CitusCluster::shared() {
  static CitusCluster cluster;
  return cluster;
}

std::shared_ptr<Site> CitusCluster::emptied_site() {
  if (!reused_) return reused_ = site();
  reused_->reconnect();
  reused_->sql("DROP SCHEMA IF EXISTS ebbkeep CASCADE");
  for (const Row& table : reused_->sql("SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = 'public'").rows)
    reused_->sql("DROP TABLE IF EXISTS " + table.front().text() + " CASCADE");
  for (const auto& entry : std::filesystem::directory_iterator(reused_->folder().path()))
    std::filesystem::remove_all(entry);
  reused_->configure("");
  return reused_;
}

bool GaleraCluster::available() {
  return needs(std::filesystem::exists(galera_provider) && std::filesystem::exists("/usr/bin/wsrep_sst_rsync"),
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
    await_synced(*nodes_.back());
    if (index == 0) first = address;
  }
}

GaleraCluster& GaleraCluster::shared() {
  static GaleraCluster cluster;
  return cluster;
}

void GaleraCluster::rejoin(std::size_t index) {
  node(index).start();
  await_synced(node(index));
}

std::string Platform::name() const {
  constexpr std::array names{"", "citus, distributed", "citus, partitioned", "citus, reference", "galera"};
  return kind == Kind::server ? to_string(backend) : names.at(static_cast<std::size_t>(kind));
}

int Platform::shards() const {
  return citus() && kind != Kind::reference ? shard_count : 1;
}

std::shared_ptr<Site> Platform::site() const {
  if (citus()) return CitusCluster::shared().emptied_site();
  if (kind != Kind::galera) return std::make_shared<Site>(DatabaseServer::shared(backend), backend);
  auto site = std::make_shared<Site>(GaleraCluster::shared().node(0), backend);
  // A read waits until the node has applied all that came before it, the site's user included. A login does not.
  for (std::size_t index = 1; index < cluster_size; ++index)
    GaleraCluster::shared().node(index).connect()->run("SELECT count(*) FROM mysql.db");
  return site;
}

void Platform::spread(Site& site, const std::string& table, const std::string& column) const {
  if (kind == Kind::reference) {
    site.sql("SELECT create_reference_table($1)", {table});
  } else if (citus()) {
    site.sql("SELECT create_distributed_table($1, $2)", {table, column});
  }
}

std::string Platform::url(const Site& site, std::size_t node) const {
  return kind == Kind::galera ? site.url_at(GaleraCluster::shared().node(node).port()) : site.url();
}

std::vector<Platform> platforms(const std::vector<Backend>& servers, const std::vector<Platform::Kind>& clusters) {
  std::vector<Platform> found;
  found.reserve(servers.size() + clusters.size());
  for (const Backend backend : servers) found.push_back({backend});
  for (const Platform::Kind kind : clusters) {
    const bool galera = kind == Platform::Kind::galera;
    if (galera ? GaleraCluster::available() : CitusCluster::available())
      found.push_back({galera ? Backend::mysql : Backend::postgres, kind});
  }
  return found;
}

}  // namespace ebbkeep::test
