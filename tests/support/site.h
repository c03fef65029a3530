#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "drivers/db/connection.h"
#include "tests/support/process.h"
#include "tests/support/servers.h"

namespace ebbkeep::test {

/// A user's installation: a throwaway database, owned by a role that is no superuser, and a configuration file.
class Site {
 public:
  explicit Site(Backend backend) : Site(DatabaseServer::shared(backend), backend) {}
  Site(DatabaseServer& server, Backend backend);
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site();

  [[nodiscard]] Backend backend() const { return backend_; }
  [[nodiscard]] bool mysql() const { return backend_ == Backend::mysql; }
  [[nodiscard]] const std::string& database() const { return database_; }
  /// The owner's name; unique to this site, so `user() + "_app"` is free for another role.
  [[nodiscard]] const std::string& user() const { return database_; }
  [[nodiscard]] std::string url() const;
  [[nodiscard]] const Folder& folder() const { return folder_; }

  /// A new connection with a long lock timeout: as the owner, or as another role.
  [[nodiscard]] std::unique_ptr<Connection> connect(const std::string& role = "") const;
  /// Statements as the owner, and as the superuser, in this database.
  Result sql(const std::string& statements, const Parameters& parameters = {});
  Result admin(const std::string& statements);
  /// Makes `sql` use a new connection, as is needed after a restart of the server.
  void reconnect() { connection_.reset(); }
  /// Rows as text: fields joined by `|`, rows by newlines, NULL as `NULL`.
  std::string text(const std::string& query);
  std::int64_t number(const std::string& query);
  /// `SELECT count(*) FROM <from_where>`
  std::int64_t count(const std::string& from_where);

  /// Writes ebbkeep.toml: `[database]` with this site's URL, then `toml`.
  void configure(const std::string& toml);
  /// The site's URL with another port, for a replica, a pooler or a relay.
  [[nodiscard]] std::string url_at(int port) const;
  /// Overrides the file's URL, and adds more keys of `[database]`.
  void redirect(const std::string& url, const std::string& extra = "") const;
  [[nodiscard]] std::filesystem::path config_file() const;
  /// Runs, or starts, the real binary with that file.
  Outcome ebbkeep(const std::vector<std::string>& arguments, const std::string& input = "") const;
  [[nodiscard]] Process start(const std::vector<std::string>& arguments, const std::string& input = "") const;
  /// Runs it, and throws with its output unless it exits 0.
  Outcome must(const std::vector<std::string>& arguments, const std::string& input = "") const;

 private:
  DatabaseServer& server_;
  Backend backend_;
  std::string database_;
  Folder folder_;
  std::unique_ptr<Connection> connection_;
};

/// `ebbkeep run` on a site's configuration, which must have no [daemon] section of its own: this adds
/// `ebbkeep.d/00-daemon.toml` with a free port and 200 ms timers, and `01-daemon.toml` with `extra` (keys of that
/// section).
class Daemon {
 public:
  explicit Daemon(const Site& site, const std::string& extra = "", const std::vector<std::string>& environment = {});

  [[nodiscard]] int port() const { return port_; }
  /// The body of /metrics; empty while it does not answer.
  [[nodiscard]] std::string scrape() const;
  /// A series as /metrics spells it, without `ebbkeep_`: `deferred_rows{state="pending",table="t"}`.
  [[nodiscard]] std::optional<double> metric(const std::string& series) const;
  /// Waits until the series has the value.
  [[nodiscard]] bool reaches(const std::string& series, double value) const;
  /// Waits until the log holds the text.
  [[nodiscard]] bool logs(const std::string& text) const;
  /// Sends SIGTERM and returns the exit status, or -1 if it does not end soon.
  int stop();
  [[nodiscard]] int pid() const { return process_.pid(); }
  Process& process() { return process_; }

 private:
  int port_;
  Process process_;
};

}  // namespace ebbkeep::test
