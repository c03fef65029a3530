#include "tests/support/servers.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>
#include <sstream>

#include "core/text/text.h"
#include "tests/support/process.h"

namespace ebbkeep::test {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

std::mutex skips_mutex;
Words missing;

void append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

/// The first line that a program prints. Throws when it fails.
std::string run_tool(const Words& command) {
  const std::string out = must_run({.command = command}).out;
  return out.substr(0, out.find('\n'));
}

fs::path make_data_folder(bool in_memory) {
  fs::path folder = scratch_path(in_memory);
  fs::create_directory(folder);
  fs::permissions(folder, fs::perms::owner_all);
  hand_over(folder);
  return folder;
}

bool timescale_installed() {
  static const bool installed =
      fs::exists(fs::path{run_tool({postgres_program("pg_config"), "--pkglibdir"})} / "timescaledb.so");
  return installed;
}

/// A data directory to copy, since making one takes far longer.
const fs::path& pristine_postgres() {
  static const fs::path folder = [] {
    fs::path made = make_data_folder(true);
    run_tool(unprivileged({postgres_program("initdb"), "--no-sync", "--auth=trust", "--username=postgres",
                           "--encoding=UTF8", "--no-locale", made}));
    return made;
  }();
  return folder;
}

Words postgres_settings(Backend backend, const ServerOptions& options) {
  Words settings{"listen_addresses=127.0.0.1", "timezone=UTC", "max_connections=200", "max_locks_per_transaction=256",
                 "max_worker_processes=64"};
  append(settings, options.durable ? Words{"shared_buffers=2GB", "max_wal_size=4GB"}
                                   : Words{"fsync=off", "full_page_writes=off", "shared_buffers=64MB",
                                           "max_wal_size=256MB", "wal_init_zero=off", "jit=off"});
  if (timescale_installed()) {
    append(settings, {"shared_preload_libraries=timescaledb", "timescaledb.telemetry_level=off",
                      "timescaledb.max_background_workers=48"});
  }
  if (backend == Backend::apache) settings.emplace_back("timescaledb.license=apache");
  append(settings, options.settings);
  return settings;
}

constexpr const char* system_mysqld = "/usr/sbin/mariadbd";

fs::path mysqld() {
  const char* chosen = std::getenv("EBBKEEP_MYSQL_BIN");
  return chosen != nullptr ? fs::path{chosen} / "mysqld" : system_mysqld;
}

/// Oracle's server has no Galera, so a cluster's nodes are always the system's MariaDB.
fs::path mysqld(const ServerOptions& options) {
  return std::ranges::count(options.settings, "wsrep-on=ON") > 0 ? system_mysqld : mysqld();
}

bool mariadb() {
  static const bool answer = run_tool({mysqld(), "--no-defaults", "--version"}).find("MariaDB") != std::string::npos;
  return answer;
}

/// Each of the two servers ignores the `loose` options that only the other knows.
Words small_innodb() {
  return {"--innodb-buffer-pool-size=64M",    "--innodb-flush-log-at-trx-commit=2",  "--innodb-doublewrite=0",
          "--innodb-use-native-aio=0",        "--innodb-flush-method=fsync",         "--sync-binlog=0",
          "--loose-innodb-log-file-size=32M", "--loose-innodb-redo-log-capacity=32M"};
}

fs::path initialise_mysql(const fs::path& server, const Words& settings) {
  fs::path made = make_data_folder(true);
  const fs::path installer = server.parent_path().parent_path() / "bin/mariadb-install-db";
  Words command = fs::exists(installer) ? Words{installer, "--no-defaults", "--auth-root-authentication-method=normal",
                                                "--skip-test-db", "--skip-name-resolve"}
                                        : Words{server, "--no-defaults", "--initialize-insecure", "--skip-log-bin"};
  append(command, {"--datadir=" + made.string(), "--tmpdir=" + made.string()});
  append(command, small_innodb());
  append(command, settings);
  run_tool(unprivileged(command));
  fs::remove(made / "auto.cnf");  // The server's UUID, which copies must not share.
  return made;
}

fs::path pristine_mysql(const ServerOptions& options) {
  // Oracle's server takes this setting only when its folder is made.
  const std::string folding = "lower-case-table-names=1";
  if (std::ranges::count(options.settings, folding) > 0) return initialise_mysql(mysqld(options), {"--" + folding});
  if (mysqld(options) != mysqld()) return initialise_mysql(mysqld(options), {});
  static const fs::path folder = initialise_mysql(mysqld(), {});
  return folder;
}

}  // namespace

std::string to_string(Backend backend) {
  return Words{"postgres", "timescale", "apache", "mysql"}.at(static_cast<std::size_t>(backend));
}

bool available(Backend backend) {
  return backend == Backend::postgres || backend == Backend::mysql || needs(timescale_installed(), "TimescaleDB");
}

bool needs(bool present, const std::string& what) {
  const std::scoped_lock lock{skips_mutex};
  if (!present) missing.push_back(what);
  return present;
}

bool needs_extension(const std::string& name) {
  static const fs::path shared = run_tool({postgres_program("pg_config"), "--sharedir"});
  return needs(fs::exists(shared / "extension" / (name + ".control")), name);
}

bool needs_program(const std::string& name) {
  const char* const path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "" : path);
  bool found = false;
  for (std::string folder; !found && std::getline(folders, folder, ':');) found = fs::exists(fs::path{folder} / name);
  return needs(found, name);
}

Words skips() {
  const std::scoped_lock lock{skips_mutex};
  return missing;
}

Words fake_clock(const fs::path& file) {
  for (const fs::path& folder : fs::directory_iterator("/usr/lib")) {
    const fs::path library = folder / "faketime/libfaketimeMT.so.1";
    std::error_code unreadable;
    if (!fs::exists(library, unreadable)) continue;
    hand_over(file.parent_path());
    if (fs::exists(file)) hand_over(file);
    return {"LD_PRELOAD=" + library.string(), "FAKETIME_TIMESTAMP_FILE=" + file.string(), "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1"};
  }
  needs(false, "libfaketime");
  return {};
}

std::vector<Backend> backends(const std::vector<Backend>& wanted) {
  std::vector<Backend> result;
  std::copy_if(wanted.begin(), wanted.end(), std::back_inserter(result), available);
  return result;
}

fs::path postgres_program(const std::string& name) {
  static const fs::path folder = [] {
    const char* chosen = std::getenv("EBBKEEP_PG_BIN");
    return chosen != nullptr ? chosen : run_tool({"pg_config", "--bindir"});
  }();
  return folder / name;
}

fs::path mysql_program(const std::string& name) {
  return mysqld().parent_path().parent_path() / "bin" / name;
}

struct DatabaseServer::State {
  Backend backend;
  ServerOptions options;
  int port = free_port();
  fs::path folder = make_data_folder(!options.durable);
  std::optional<Process> process;

  State(Backend kind, ServerOptions chosen) : backend(kind), options(std::move(chosen)) {}

  ~State() {
    crash();
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  [[nodiscard]] bool mysql() const { return backend == Backend::mysql; }

  void end(int signal_number) {
    if (process) process->end(signal_number);
  }

  /// On SIGQUIT PostgreSQL kills its backends and writes nothing, but frees its shared memory.
  void crash() { end(mysql() ? SIGKILL : SIGQUIT); }

  void copy_pristine() const {
    run_tool({"cp", "-aT", mysql() ? pristine_mysql(options) : pristine_postgres(), folder});
  }

  /// Settings go in the file, since ALTER SYSTEM could not override them on the command line.
  [[nodiscard]] Words prepare_postgres() const {
    std::ofstream file{folder / "postgresql.conf"};
    file << "port = " << port << "\nunix_socket_directories = '" << folder.string() << "'\n";
    for (const std::string& setting : postgres_settings(backend, options)) {
      const auto equals = setting.find('=');
      file << setting.substr(0, equals) << " = '" << replace_all(setting.substr(equals + 1), "'", "''") << "'\n";
    }
    return {postgres_program("postgres"), "-D", folder};
  }

  [[nodiscard]] Words prepare_mysql() const {
    Words command{mysqld(options),
                  "--no-defaults",
                  "--datadir=" + folder.string(),
                  "--tmpdir=" + folder.string(),
                  "--socket=" + (folder / "mysql.sock").string(),
                  "--bind-address=127.0.0.1",
                  "--port=" + std::to_string(port),
                  "--server-id=" + std::to_string(port),
                  "--character-set-server=utf8mb4",
                  "--log-bin-trust-function-creators",
                  "--loose-mysqlx=OFF"};
    append(command, options.durable ? Words{"--innodb-buffer-pool-size=2G"} : small_innodb());
    const auto logs = [](const std::string& setting) { return setting.starts_with("log-bin"); };
    if (std::none_of(options.settings.begin(), options.settings.end(), logs)) command.emplace_back("--skip-log-bin");
    for (const std::string& setting : options.settings) command.push_back("--" + setting);
    return command;
  }
};

DatabaseServer::DatabaseServer(std::unique_ptr<State> state) : state_(std::move(state)) {
  start();
}

DatabaseServer::DatabaseServer(Backend backend, const ServerOptions& options)
    : state_(std::make_unique<State>(backend, options)) {
  state_->copy_pristine();
  start();
}

DatabaseServer::~DatabaseServer() = default;

DatabaseServer& DatabaseServer::shared(Backend backend) {
  static std::mutex mutex;
  static std::map<Backend, DatabaseServer> servers;
  const std::scoped_lock lock{mutex};
  return servers.try_emplace(backend, backend).first->second;
}

void DatabaseServer::start() {
  // A server that connects to another looks for certificates in its home, and may not read ours. The variables are
  // set after the change of user, or libfaketime would make its semaphore as root.
  Words command{"env", "HOME=" + folder().string()};
  append(command, state_->options.environment);
  append(command, state_->mysql() ? state_->prepare_mysql() : state_->prepare_postgres());
  Process& process = state_->process.emplace(Launch{.command = unprivileged(command)});
  std::string refusal;
  const auto answers = [&] {
    if (!process.running()) throw std::runtime_error(to_string(backend()) + " did not start:\n" + log());
    try {
      return connect()->value("SELECT 1").flag();
    } catch (const DatabaseError& error) {
      refusal = error.what();
      return false;
    }
  };
  if (!eventually(answers, std::chrono::seconds{180})) {
    throw std::runtime_error(to_string(backend()) + " does not answer: " + refusal + "\n" + log());
  }
}

void DatabaseServer::stop() {
  state_->end(state_->mysql() ? SIGTERM : SIGINT);
}

void DatabaseServer::crash() {
  state_->crash();
}

std::unique_ptr<DatabaseServer> DatabaseServer::replica(const std::string& name) {
  auto state = std::make_unique<State>(backend(), state_->options);
  if (state_->mysql()) {
    state->options.settings.push_back("report-host=" + name);
    state->copy_pristine();
  } else {
    state->options.settings.push_back("cluster_name=" + name);
    run_tool(unprivileged({postgres_program("pg_basebackup"), "--no-sync", "--checkpoint=fast", "--write-recovery-conf",
                           "--dbname=" + url("postgres"), "--pgdata=" + state->folder.string()}));
  }
  std::unique_ptr<DatabaseServer> follower{new DatabaseServer(std::move(state))};

  const auto primary = connect();
  std::function<bool()> following = [&] {
    return primary->value("SELECT state = 'streaming' FROM pg_stat_replication WHERE application_name = $1", {name})
        .flag();
  };
  if (state_->mysql()) {
    // It starts empty and replays the primary's whole log, up to a marker.
    const std::string source =
        "MASTER_HOST = '127.0.0.1', MASTER_USER = 'root', MASTER_CONNECT_RETRY = 1, MASTER_PORT = " +
        std::to_string(port());
    follower->connect()->run((mariadb() ? "CHANGE MASTER TO " + source
                                        : "CHANGE REPLICATION SOURCE TO " + replace_all(source, "MASTER", "SOURCE")) +
                             "; START REPLICA; SET GLOBAL read_only = 1");
    const std::string marker = "replica" + std::to_string(follower->port());
    primary->run("CREATE DATABASE " + marker);
    following = [&follower, marker] {
      return !follower->connect()->rows("SHOW DATABASES LIKE '" + marker + "'").empty();
    };
  }
  if (!eventually(following)) throw std::runtime_error(name + " does not follow:\n" + follower->log());
  return follower;
}

void DatabaseServer::promote() {
  connect()->run(state_->mysql() ? "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = 0" : "SELECT pg_promote()");
}

Backend DatabaseServer::backend() const {
  return state_->backend;
}

int DatabaseServer::port() const {
  return state_->port;
}

fs::path DatabaseServer::folder() const {
  return state_->folder;
}

std::string DatabaseServer::log() const {
  const std::optional<Process>& process = state_->process;
  return process ? process->output() : "";
}

std::string DatabaseServer::url(const std::string& database, const std::string& user) const {
  const std::string superuser = state_->mysql() ? "root" : "postgres";
  return (state_->mysql() ? "mysql://" : "postgresql://") + (user.empty() ? superuser : user) +
         "@127.0.0.1:" + std::to_string(port()) + "/" + database;
}

std::unique_ptr<Connection> DatabaseServer::connect(const std::string& database, const std::string& user) const {
  const std::string own = state_->mysql() ? "mysql" : "postgres";
  return ebbkeep::connect(parse_endpoint(url(database.empty() ? own : database, user)), std::chrono::minutes{2}, {});
}

}  // namespace ebbkeep::test
