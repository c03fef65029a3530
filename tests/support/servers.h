#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "drivers/db/connection.h"

// Real database servers on loopback, in temporary folders. They die with the test program, however it ends.
// $EBBKEEP_PG_BIN and $EBBKEEP_MYSQL_BIN name the folders of other builds than the system's.
namespace ebbkeep::test {

enum class Backend {
  postgres,  ///< The extension is not created, though it can be where it is installed.
  timescale,
  apache,  ///< TimescaleDB with `timescaledb.license = apache`.
  mysql,   ///< MariaDB, or Oracle MySQL.
};

std::string to_string(Backend backend);

/// False, and counted as a skip in the closing report, when the backend needs TimescaleDB and that is not installed.
bool available(Backend backend);

/// Returns `present`. When that is false, the test counts as skipped, and the closing report says that `what` is
/// missing: `if (!needs(found, "an S3 server")) return;`
bool needs(bool present, const std::string& what);

/// The same for a PostgreSQL extension, such as `citus` or `pg_partman`.
bool needs_extension(const std::string& name);

/// The same for a program on PATH.
bool needs_program(const std::string& name);

/// What was missing at each skip so far, in order.
std::vector<std::string> skips();

/// The environment for a server whose clock is ahead by the offset in `file` (such as `+365d`), which is read again
/// at each look at the clock. Empty, and counted as a skip, without libfaketime.
std::vector<std::string> fake_clock(const std::filesystem::path& file);

/// Those of `wanted` that are available: `for (const Backend backend : backends({...}))`.
std::vector<Backend> backends(const std::vector<Backend>& wanted = {Backend::postgres, Backend::timescale,
                                                                    Backend::apache, Backend::mysql});

struct ServerOptions {
  std::vector<std::string> settings;     ///< `name=value`, on top of the defaults.
  bool durable = false;                  ///< Benchmark settings: fsync on and 2 GB of buffers.
  std::vector<std::string> environment;  ///< `NAME=value`, for the server's process.
};

class DatabaseServer {
 public:
  explicit DatabaseServer(Backend backend, const ServerOptions& options = {});
  ~DatabaseServer();

  /// The server that tests share, started on first use. Do not stop or reconfigure it. TimescaleDB's scheduler runs.
  static DatabaseServer& shared(Backend backend);

  /// A streaming replica, already following. On MySQL the primary needs `log-bin` among its settings.
  [[nodiscard]] std::unique_ptr<DatabaseServer> replica(const std::string& name);

  void stop();
  void crash();
  void start();
  void promote();

  [[nodiscard]] Backend backend() const;
  [[nodiscard]] int port() const;
  /// The data directory, which also holds the server's socket.
  [[nodiscard]] std::filesystem::path folder() const;
  /// What the server has logged since it last started.
  [[nodiscard]] std::string log() const;
  /// A new connection with a long lock timeout. By default: the superuser, in the server's own database.
  [[nodiscard]] std::unique_ptr<Connection> connect(const std::string& database = "",
                                                    const std::string& user = "") const;
  /// An empty user is the superuser.
  [[nodiscard]] std::string url(const std::string& database, const std::string& user = "") const;

 private:
  struct State;
  explicit DatabaseServer(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// The path of one of the PostgreSQL build's programs, such as `pgbench`.
std::filesystem::path postgres_program(const std::string& name);

/// The path of one of the MySQL build's client programs, such as `mysqldump`.
std::filesystem::path mysql_program(const std::string& name);

/// A loopback port that nothing listens on, and that no other test program is given while this one runs.
int free_port();

/// The body of a loopback HTTP server's answer; empty when there is none.
std::string http_get(int port, const std::string& target);

}  // namespace ebbkeep::test
