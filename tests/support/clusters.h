#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tests/support/site.h"

// Clusters on loopback. Ask `available()` first, which counts a skip.
namespace ebbkeep::test {

/// A Citus coordinator with two workers.
class CitusCluster {
 public:
  static bool available();
  explicit CitusCluster(const ServerOptions& options = {});
  /// The cluster that tests share, started on first use. Do not stop or reconfigure it.
  static CitusCluster& shared();

  [[nodiscard]] DatabaseServer& coordinator() { return *nodes_.front(); }
  [[nodiscard]] DatabaseServer& worker(std::size_t index) { return *nodes_.at(1 + index); }
  /// A site on the coordinator whose database has the extension and both workers.
  [[nodiscard]] std::unique_ptr<Site> site();
  /// The same site at each call, without its tables, which is much quicker than making one.
  [[nodiscard]] std::shared_ptr<Site> emptied_site();

 private:
  std::vector<std::unique_ptr<DatabaseServer>> nodes_;
  std::shared_ptr<Site> reused_;
};

/// Three MariaDB nodes. A Site on any of them exists on all; `site.url_at(cluster.node(1).port())` reaches another.
/// Nodes 1 and 2 can be crashed and started again; node 0 would found a new cluster.
class GaleraCluster {
 public:
  static bool available();
  explicit GaleraCluster(const ServerOptions& options = {});
  /// The cluster that tests share, started on first use. Leave it as you found it.
  static GaleraCluster& shared();
  /// Starts a node that was stopped, and waits until it has caught up.
  void rejoin(std::size_t index);

  [[nodiscard]] DatabaseServer& node(std::size_t index) { return *nodes_.at(index); }

 private:
  std::vector<std::unique_ptr<DatabaseServer>> nodes_;
};

/// Where a test's tables live: on one server, or in a shared cluster.
struct Platform {
  enum class Kind { server, distributed, partitioned, reference, galera };

  Backend backend = Backend::postgres;
  Kind kind = Kind::server;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool citus() const { return kind != Kind::server && kind != Kind::galera; }
  /// Of each table that `spread` was given.
  [[nodiscard]] int shards() const;
  /// An empty site. Only one can be in use at a time.
  [[nodiscard]] std::shared_ptr<Site> site() const;
  /// On Citus, moves a table to the workers, by the column unless it becomes a reference table.
  void spread(Site& site, const std::string& table, const std::string& column = "id") const;
  /// The site's URL at one of Galera's nodes, and elsewhere at its only server.
  [[nodiscard]] std::string url(const Site& site, std::size_t node) const;
};

/// One server for each of the backends, and then those of the clusters that are available.
std::vector<Platform> platforms(const std::vector<Backend>& servers,
                                const std::vector<Platform::Kind>& clusters = {
                                    Platform::Kind::distributed, Platform::Kind::partitioned, Platform::Kind::reference,
                                    Platform::Kind::galera});

}  // namespace ebbkeep::test
