#pragma once

#include <memory>
#include <vector>

#include "tests/support/site.h"

// Clusters on loopback. Ask `available()` first, which counts a skip.
namespace ebbkeep::test {

/// A Citus coordinator with two workers.
class CitusCluster {
 public:
  static bool available();
  explicit CitusCluster(const ServerOptions& options = {});

  [[nodiscard]] DatabaseServer& coordinator() { return *nodes_.front(); }
  [[nodiscard]] DatabaseServer& worker(std::size_t index) { return *nodes_.at(1 + index); }
  /// A site on the coordinator whose database has the extension and both workers.
  [[nodiscard]] std::unique_ptr<Site> site();

 private:
  std::vector<std::unique_ptr<DatabaseServer>> nodes_;
};

/// Three MariaDB nodes. A Site on any of them exists on all; `site.url_at(cluster.node(1).port())` reaches another.
/// Nodes 1 and 2 can be crashed and started again; node 0 would found a new cluster.
class GaleraCluster {
 public:
  static bool available();
  explicit GaleraCluster(const ServerOptions& options = {});

  [[nodiscard]] DatabaseServer& node(std::size_t index) { return *nodes_.at(index); }

 private:
  std::vector<std::unique_ptr<DatabaseServer>> nodes_;
};

}  // namespace ebbkeep::test
