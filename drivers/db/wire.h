#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "drivers/db/connection.h"
#include "drivers/db/stream.h"

// What differs between the two protocols. Only the connection layer uses this.
namespace ebbkeep {

inline constexpr std::chrono::seconds connect_timeout{5};

/// What a second connection sees a statement doing.
enum class Activity { working, waiting_for_lock, gone };

class Wire {
 public:
  Wire() = default;
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  virtual ~Wire() = default;

  virtual Result execute(std::string_view sql, const Parameters& parameters) = 0;
  virtual void stream(std::string_view query, const RowReader& reader) = 0;
  virtual void begin() = 0;
  virtual void end(bool commit) = 0;
  virtual bool lock(std::string_view name, bool wait) = 0;
  [[nodiscard]] virtual bool folds_names() const { return false; }
  /// Whether the server itself ends each kind of lock wait of the next statement in time.
  [[nodiscard]] virtual bool bounds_lock_waits() const { return false; }

  // Another thread calls these while a statement runs.
  virtual void cancel() = 0;
  [[nodiscard]] virtual Activity activity(Wire& observer) const = 0;
  /// Ends the server's side of a connection that has been given up, so that its locks go.
  virtual void evict(Wire& observer) const = 0;
  [[nodiscard]] virtual int socket() const = 0;
};

using Dial = std::unique_ptr<Wire> (*)(const Endpoint& endpoint, Duration lock_timeout);

/// A Connection over a wire, with a thread that cancels and gives up statements as Connection promises.
std::unique_ptr<Connection> watch(Dial dial, const Endpoint& endpoint, Duration lock_timeout,
                                  const std::stop_token& stop);

/// Runs something that only one protocol has, watched like a statement.
void use_wire(Connection& db, const std::function<void(Wire&)>& work);

namespace postgres {
std::unique_ptr<Wire> dial(const Endpoint& endpoint, Duration lock_timeout);
}
namespace mysql {
std::unique_ptr<Wire> dial(const Endpoint& endpoint, Duration lock_timeout);
}

}  // namespace ebbkeep
