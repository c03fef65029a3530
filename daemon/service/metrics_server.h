#pragma once

#include <functional>
#include <memory>
#include <string>

namespace ebbkeep {

/// Serves /metrics on a thread of its own. No client can keep it from answering another.
class MetricsServer {
 public:
  /// `address` is `host:port`. Throws when it cannot be bound.
  MetricsServer(std::string address, std::function<std::string()> body);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  class Listener;

  std::string address_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace ebbkeep
