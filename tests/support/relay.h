#pragma once

#include <atomic>
#include <cstddef>
#include <thread>

#include "tests/support/descriptor.h"

namespace ebbkeep::test {

/// Carries TCP connections from its own loopback port to another, until told to act as a dead network.
class Relay {
 public:
  explicit Relay(int target_port);

  [[nodiscard]] int port() const { return port_; }
  /// The connections made so far go silent for good: they carry nothing more, and neither end sees the other close.
  void freeze() { ++freezes_; }
  /// The same, and for every later connection too.
  void go_dark() { dark_ = true; }
  /// Makes it greet MySQL clients with connection ids of its own, as ProxySQL does.
  void renumber() { renumbers_ = true; }
  /// How many bytes clients have sent.
  [[nodiscard]] std::size_t sent() const { return sent_; }

 private:
  void carry(const std::stop_token& stop, int target_port);

  int port_;
  Descriptor listener_;
  std::atomic<int> freezes_ = 0;
  std::atomic<bool> dark_ = false;
  std::atomic<bool> renumbers_ = false;
  std::atomic<std::size_t> sent_ = 0;
  std::jthread thread_;
};

}  // namespace ebbkeep::test
