#include "drivers/db/wire.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include <errmsg.h>
#include <fmt/core.h>
#include <mysql.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/db/mysql/cluster.h"
#include "drivers/db/mysql/login.h"

namespace ebbkeep::mysql {
namespace {

// By number, since the two servers' headers do not name all of each other's errors.
Fault fault_of(unsigned number, std::string_view state) {
  const auto among = [&](std::initializer_list<unsigned> numbers) {
    return std::find(numbers.begin(), numbers.end(), number) != numbers.end();
  };
  if (state.starts_with("45")) return Fault::bad_row;  // A trigger's SIGNAL, under any number.
  if (among({1205, 3572})) return Fault::lock_timeout;
  if (among({1020, 1213, 3058})) return Fault::conflict;
  if (among({1317, 1969, 3024})) return Fault::statement_timeout;
  if (IS_MYSQL_ERROR(number) || state.starts_with("08") || among({1927, 4031})) return Fault::connection;
  if (among({1044, 1142, 1143, 1227, 1370})) return Fault::privilege;
  if (among({1049, 1054, 1146, 1305})) return Fault::missing;
  if (among({1290, 1792, 1836})) return Fault::read_only;
  if (state.starts_with("22") || state.starts_with("23") ||
      among({1265, 1364, 1366, 1411, 1526, 1644, 1906, 3105, 3140, 3819})) {
    return Fault::bad_row;
  }
  return Fault::other;
}

/// Puts quoted values in place of `$1`, `$2`, ..., outside quotes.
std::string bind(std::string_view sql, const Parameters& parameters) {
  if (parameters.empty()) return std::string(sql);
  std::string text;
  char open = 0;
  for (std::size_t at = 0; at < sql.size(); ++at) {
    const char c = sql[at];
    std::size_t number = 0;
    if (open == 0 && c == '$') {
      const char* end = std::from_chars(sql.data() + at + 1, sql.data() + sql.size(), number).ptr;
      at = static_cast<std::size_t>(end - sql.data()) - 1;
    }
    if (number != 0) {
      const Value& value = parameters.at(number - 1);
      text += value.null() ? "NULL" : quote_text(Dialect::mysql, value.text());
      continue;
    }
    text += c;
    if (c == open) {
      open = 0;
    } else if (open == 0 && (c == '\'' || c == '"' || c == '`')) {
      open = c;
    }
  }
  return text;
}

Result decode(MYSQL_RES& source) {
  Result result;
  const unsigned width = mysql_num_fields(&source);
  for (unsigned column = 0; column < width; ++column) {
    result.columns.emplace_back(mysql_fetch_field_direct(&source, column)->name);
  }
  const auto names = std::make_shared<const std::vector<std::string>>(result.columns);
  while (char** row = mysql_fetch_row(&source)) {
    const unsigned long* lengths = mysql_fetch_lengths(&source);
    std::vector<Value> fields;
    fields.reserve(width);
    for (unsigned column = 0; column < width; ++column) {
      fields.push_back(row[column] == nullptr ? Value() : Value(std::string(row[column], lengths[column])));
    }
    result.rows.emplace_back(names, std::move(fields));
  }
  return result;
}

/// Tells the servers behind one address apart. The nodes of a cluster may share a server_id.
constexpr std::string_view server_identity = "CONCAT_WS(':', @@hostname, @@port, @@server_id)";

class MysqlWire final : public Wire {
 public:
  MysqlWire(Endpoint endpoint, Duration lock_timeout)
      : endpoint_(std::move(endpoint)),
        lock_timeout_(lock_timeout),
        handle_(log_in(endpoint_)),
        socket_(static_cast<int>(mysql_get_socket(handle_.get()))) {
    configure_session();
  }

  Result execute(std::string_view sql, const Parameters& parameters) override {
    const std::string text = bind(sql, parameters);
    if (!cluster_) return send(text);
    const auto status = [this](unsigned flag) { return (handle_->server_status & flag) != 0; };
    return run_singly(
        text, !status(SERVER_STATUS_NO_BACKSLASH_ESCAPES), [&] { return status(SERVER_STATUS_IN_TRANS); },
        [this](std::string_view statement) { return send(statement); });
  }

  void stream(std::string_view query, const RowReader& reader) override {
    const std::string text = "/* ebbkeep */ " + std::string(query);
    MYSQL* const handle = handle_.get();
    if (mysql_real_query(handle, text.data(), text.size()) != 0) throw last_error();
    const std::unique_ptr<MYSQL_RES, decltype(&mysql_free_result)> rows(mysql_use_result(handle), mysql_free_result);
    if (!rows) throw last_error();
    std::vector<std::optional<std::string_view>> fields(mysql_num_fields(rows.get()));
    while (char** row = mysql_fetch_row(rows.get())) {
      const unsigned long* lengths = mysql_fetch_lengths(rows.get());
      for (std::size_t i = 0; i < fields.size(); ++i) {
        fields[i] = row[i] == nullptr ? std::nullopt : std::optional(std::string_view(row[i], lengths[i]));
      }
      reader(fields);
    }
    if (mysql_errno(handle) != 0) throw last_error();
  }

  void begin() override { execute("START TRANSACTION", {}); }

  void end(bool commit) override {
    const std::string sql = commit ? "COMMIT" : "ROLLBACK";
    if (!std::exchange(holds_locks_, false)) return void(execute(sql, {}));
    try {
      execute(sql + "; DO RELEASE_ALL_LOCKS()", {});
    } catch (const DatabaseError& error) {
      if (!error.ends_session()) execute("DO RELEASE_ALL_LOCKS()", {});
      throw;
    }
  }

  bool lock(std::string_view name, bool wait) override {
    // Named locks span the server's databases, and their names are limited to 64 characters.
    const std::string key =
        fmt::format("CONCAT('ebbkeep ', LEFT(SHA2(CONCAT(HEX(DATABASE()), ' ', HEX({})), 256), 48))",
                    quote_text(Dialect::mysql, name));
    return lock_on_node(key, wait) && (!cluster_ || lock_across_nodes(*this, name));
  }

  [[nodiscard]] bool folds_names() const override { return folds_names_; }
  [[nodiscard]] bool cluster() const { return cluster_; }

  void cancel() override {
    MysqlWire other(endpoint_, lock_timeout_);
    kill(other, "QUERY");
  }

  [[nodiscard]] Activity activity(Wire& observer) const override {
    const Row seen = look_from(observer);
    // A balancer may have sent the observer elsewhere. Otherwise another server has taken the address over.
    if (seen["server"].text() != server_) return balanced_ ? Activity::working : Activity::gone;
    if (seen["command"].null() || seen["command"].text() == "Sleep") return Activity::gone;
    return seen["waiting"].flag() ? Activity::waiting_for_lock : Activity::working;
  }

  void evict(Wire& observer) const override { kill(observer, "CONNECTION"); }

  [[nodiscard]] int socket() const override { return socket_; }

 private:
  Result send(std::string_view sql) {
    const std::string text = "/* ebbkeep */ " + std::string(sql);
    // The server would hang up, and the row at fault would never be found.
    if (text.size() + 2 > packet_limit_) {
      throw DatabaseError(Fault::bad_row, "1153",
                          fmt::format("a statement of {} is over the server's max_allowed_packet; raise that",
                                      format_bytes(std::ssize(text))));
    }
    MYSQL* const handle = handle_.get();
    if (mysql_real_query(handle, text.data(), text.size()) != 0) throw last_error();
    Result result;
    for (int next = 0; next == 0;) {
      const std::unique_ptr<MYSQL_RES, decltype(&mysql_free_result)> rows(mysql_store_result(handle),
                                                                          mysql_free_result);
      if (!rows && mysql_field_count(handle) != 0) throw last_error();
      result = rows ? decode(*rows) : Result();
      result.affected = static_cast<std::int64_t>(mysql_affected_rows(handle));
      next = mysql_next_result(handle);
      if (next > 0) throw last_error();
    }
    return result;
  }

  /// What another connection sees of this one. The id alone could be someone else's on a server that has restarted.
  Row look_from(Wire& observer) const {
    return observer
        .execute(
            fmt::format("SELECT {} AS server, p.COMMAND AS command, p.STATE LIKE 'Waiting for %lock' AS waiting "
                        "FROM (SELECT 1) one LEFT JOIN information_schema.PROCESSLIST p ON p.ID = {} AND p.HOST = $1",
                        server_identity, thread_),
            {peer_})
        .rows.at(0);
  }

  // A proxy would take a number after KILL for one of its own ids, and passes a variable on.
  void kill(Wire& observer, std::string_view what) const {
    const Row seen = look_from(observer);
    if (seen["server"].text() != server_ || seen["command"].null()) return;
    observer.execute(fmt::format("SET @ebbkeep_thread = {}; KILL {} @ebbkeep_thread", thread_, what), {});
  }

  bool lock_on_node(const std::string& key, bool wait) {
    if (!has_named_locks_) return true;
    try {
      const Result taken = execute(fmt::format("SELECT GET_LOCK({}, {})", key, wait ? lock_seconds() : 0), {});
      holds_locks_ = true;
      return taken.rows.at(0)[0].flag();
    } catch (const DatabaseError& error) {
      // Percona XtraDB Cluster's strict mode refuses the function, as do some releases of MariaDB in a cluster.
      if (!cluster_ || std::string_view(error.what()).find("GET_LOCK") == std::string_view::npos) throw;
      has_named_locks_ = false;
      return true;
    }
  }

  [[nodiscard]] std::int64_t lock_seconds() const {
    return std::chrono::ceil<std::chrono::seconds>(lock_timeout_).count();
  }

  [[nodiscard]] DatabaseError last_error() const {
    const unsigned number = mysql_errno(handle_.get());
    return {fault_of(number, mysql_sqlstate(handle_.get())), std::to_string(number), mysql_error(handle_.get())};
  }

  /// Otherwise an ALTER TABLE gives a table's first TIMESTAMP column ON UPDATE CURRENT_TIMESTAMP.
  void keep_timestamps_as_defined() {
    try {
      execute("SET SESSION explicit_defaults_for_timestamp = 1", {});
    } catch (const DatabaseError& error) {
      // Where sessions may not choose, the tables were created under the server's setting too.
      if (error.ends_session()) throw;
    }
  }

  void configure_session() {
    // A user variable makes a proxy keep this session on one connection to the server.
    execute("SET @ebbkeep_thread = 0", {});
    const Row server =
        execute(
            fmt::format("SELECT @@sql_mode AS modes, @@log_bin AND @@binlog_format = 'STATEMENT' AS logs_statements, "
                        "@@explicit_defaults_for_timestamp AS explicit_defaults, "
                        "@@max_allowed_packet AS packet_limit, @@lower_case_table_names = 1 AS folds_names, "
                        "{} AS server, ID AS thread, HOST AS peer "
                        "FROM information_schema.PROCESSLIST WHERE ID = CONNECTION_ID()",
                        server_identity),
            {})
            .rows.at(0);
    server_ = server["server"].text();
    thread_ = server["thread"].integer();
    peer_ = server["peer"];
    folds_names_ = server["folds_names"].flag();
    packet_limit_ = static_cast<std::size_t>(server["packet_limit"].integer());
    const Result wsrep = execute("SHOW GLOBAL VARIABLES LIKE 'wsrep_provider'", {});
    cluster_ = !wsrep.rows.empty() && !is_among(wsrep.rows[0]["Value"].text(), "none ");
    balanced_ = cluster_ || std::cmp_not_equal(thread_, mysql_thread_id(handle_.get()));
    // Reads and writes wait until this node has applied what the others have committed.
    if (cluster_) execute("SET SESSION wsrep_sync_wait = 7", {});
    if (!server["explicit_defaults"].flag()) keep_timestamps_as_defined();
    // Modes that change how SQL reads stay, because users write `keep_where` for their own server.
    std::string modes = "STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION";
    for (const char* mode :
         {"ANSI_QUOTES", "PIPES_AS_CONCAT", "NO_BACKSLASH_ESCAPES", "HIGH_NOT_PRECEDENCE", "NO_UNSIGNED_SUBTRACTION",
          "REAL_AS_FLOAT", "TIME_ROUND_FRACTIONAL", "TIME_TRUNCATE_FRACTIONAL"}) {
      if (server["modes"].text().find(mode) != std::string::npos) modes += std::string(",") + mode;
    }
    // Notes would crowd warnings out of their list. Statement-based logging refuses InnoDB writes under READ COMMITTED.
    execute(
        fmt::format("SET SESSION sql_mode = '{0}', time_zone = '+00:00', autocommit = 1, sql_safe_updates = 0, "
                    "sql_select_limit = 18446744073709551615, completion_type = 'NO_CHAIN', "
                    "sql_notes = 0, foreign_key_checks = 1, lock_wait_timeout = {1}, innodb_lock_wait_timeout = {1}; "
                    "SET SESSION TRANSACTION ISOLATION LEVEL {2}",
                    modes, lock_seconds(), server["logs_statements"].flag() ? "REPEATABLE READ" : "READ COMMITTED"),
        {});
  }

  Endpoint endpoint_;
  Duration lock_timeout_;
  Handle handle_;
  int socket_;
  std::string server_;
  std::int64_t thread_ = 0;  ///< As the server knows it. A proxy greets its clients with ids of its own.
  Value peer_;               ///< Our address and port, as the server sees them.
  std::size_t packet_limit_ = SIZE_MAX;
  bool folds_names_ = false;
  bool cluster_ = false;
  bool balanced_ = false;  ///< A second connection to the address may reach another server.
  bool has_named_locks_ = true;
  bool holds_locks_ = false;
};

}  // namespace

bool in_cluster(Connection& db) {
  bool cluster = false;
  use_wire(db, [&](Wire& wire) { cluster = dynamic_cast<MysqlWire&>(wire).cluster(); });
  return cluster;
}

std::unique_ptr<Wire> dial(const Endpoint& endpoint, Duration lock_timeout) {
  return std::make_unique<MysqlWire>(endpoint, lock_timeout);
}

}  // namespace ebbkeep::mysql
