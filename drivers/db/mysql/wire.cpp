// The only file that includes libmariadb.
#include "drivers/db/wire.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include <errmsg.h>
#include <fmt/core.h>
#include <mysql.h>

#include "core/text/text.h"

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

MYSQL* new_handle() {
  // mysql_init would do this too, but not safely from two threads.
  [[maybe_unused]] static const int library = mysql_library_init(0, nullptr, nullptr);
  return mysql_init(nullptr);
}

class MysqlWire final : public Wire {
 public:
  MysqlWire(Endpoint endpoint, Duration lock_timeout) : endpoint_(std::move(endpoint)), lock_timeout_(lock_timeout) {
    open();
    socket_ = static_cast<int>(mysql_get_socket(handle_.get()));
    thread_ = mysql_thread_id(handle_.get());
    configure_session();
  }

  Result execute(std::string_view sql, const Parameters& parameters) override {
    const std::string text = "/* ebbkeep */ " + bind(sql, parameters);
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

  void begin() override { execute("START TRANSACTION", {}); }

  void end(bool commit) override {
    const std::string sql = commit ? "COMMIT" : "ROLLBACK";
    execute(std::exchange(holds_locks_, false) ? sql + "; DO RELEASE_ALL_LOCKS()" : sql, {});
  }

  // Named locks span the server's databases, and their names are limited to 64 characters.
  bool lock(std::string_view name, bool wait) override {
    holds_locks_ = true;
    const std::string sql = fmt::format(
        "SELECT GET_LOCK(CONCAT('ebbkeep ', LEFT(SHA2(CONCAT(HEX(DATABASE()), ' ', HEX($1)), 256), 48)), {})",
        wait ? lock_seconds() : 0);
    return execute(sql, {name}).rows.at(0).at(0).flag();
  }

  [[nodiscard]] bool folds_names() const override { return folds_names_; }

  void cancel() override { MysqlWire(endpoint_, lock_timeout_).execute(fmt::format("KILL QUERY {}", thread_), {}); }

  [[nodiscard]] Activity activity(Wire& observer) const override {
    const Result seen =
        observer.execute(fmt::format("SELECT STATE LIKE 'Waiting for %lock' FROM information_schema.PROCESSLIST "
                                     "WHERE ID = {} AND COMMAND <> 'Sleep'",
                                     thread_),
                         {});
    if (seen.rows.empty()) return Activity::gone;
    return seen.rows[0][0].flag() ? Activity::waiting_for_lock : Activity::working;
  }

  // The id alone could be someone else's on a server that has restarted since.
  void evict(Wire& observer) const override {
    const Result seen = observer.execute(
        fmt::format("SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = {} AND HOST = $1", thread_), {peer_});
    if (!seen.rows.empty()) observer.execute(fmt::format("KILL {}", thread_), {});
  }

  [[nodiscard]] int socket() const override { return socket_; }

 private:
  [[nodiscard]] const char* setting(const std::string& key) const {
    const auto found = endpoint_.settings.find(key);
    return found == endpoint_.settings.end() ? nullptr : found->second.c_str();
  }

  [[nodiscard]] std::int64_t lock_seconds() const {
    return std::chrono::ceil<std::chrono::seconds>(lock_timeout_).count();
  }

  [[nodiscard]] DatabaseError last_error() const {
    const unsigned number = mysql_errno(handle_.get());
    return {fault_of(number, mysql_sqlstate(handle_.get())), std::to_string(number), mysql_error(handle_.get())};
  }

  void open() {
    MYSQL* const handle = handle_.get();
    const unsigned off = 0;
    const auto seconds = static_cast<unsigned>(connect_timeout.count());
    const unsigned long packet_limit = 1UL << 30;
    mysql_options(handle, MYSQL_OPT_LOCAL_INFILE, &off);
    mysql_options(handle, MYSQL_OPT_CONNECT_TIMEOUT, &seconds);
    mysql_options(handle, MYSQL_OPT_MAX_ALLOWED_PACKET, &packet_limit);
    mysql_options(handle, MYSQL_SET_CHARSET_NAME, "utf8mb4");

    const char* const port = setting("port");
    const char* const path = setting("socket");
    const char* const host = setting("host");
    // The library takes `localhost` to mean its default socket, even when given a port.
    const unsigned protocol = path != nullptr ? MYSQL_PROTOCOL_SOCKET : port != nullptr ? MYSQL_PROTOCOL_TCP : 0;
    mysql_options(handle, MYSQL_OPT_PROTOCOL, &protocol);

    const std::string mode = setting("sslmode") != nullptr ? setting("sslmode")
                             : path != nullptr             ? "disable"
                                                           : "prefer";
    const my_bool encrypt = mode != "disable" ? 1 : 0;
    const my_bool verify = mode.starts_with("verify") ? 1 : 0;
    if (encrypt != 0)
      mysql_ssl_set(handle, setting("sslkey"), setting("sslcert"), setting("sslrootcert"), nullptr, nullptr);
    mysql_options(handle, MYSQL_OPT_SSL_ENFORCE, &encrypt);
    mysql_options(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &verify);

    if (mysql_real_connect(handle, path != nullptr ? "localhost" : host, setting("user"), endpoint_.password.c_str(),
                           setting("dbname"), port != nullptr ? static_cast<unsigned>(std::stoul(port)) : 0, path,
                           CLIENT_MULTI_STATEMENTS) == nullptr) {
      throw DatabaseError(Fault::connection, last_error().code(), mysql_error(handle));
    }
    if (encrypt != 0 && mode != "prefer" && mysql_get_ssl_cipher(handle) == nullptr) {
      throw DatabaseError(Fault::connection, "2026", "sslmode=" + mode + ", but the server does not offer TLS");
    }
  }

  void configure_session() {
    const Row server = execute(
                           "SELECT @@sql_mode, @@log_bin AND @@binlog_format = 'STATEMENT', "
                           "(SELECT HOST FROM information_schema.PROCESSLIST WHERE ID = CONNECTION_ID()), "
                           "@@max_allowed_packet, @@lower_case_table_names = 1",
                           {})
                           .rows.at(0);
    peer_ = server[2];
    folds_names_ = server[4].flag();
    packet_limit_ = static_cast<std::size_t>(server[3].integer());
    // Modes that change how SQL reads stay, because users write `keep_where` for their own server.
    std::string modes = "STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION";
    for (const char* mode : {"ANSI_QUOTES", "PIPES_AS_CONCAT", "NO_BACKSLASH_ESCAPES", "HIGH_NOT_PRECEDENCE"}) {
      if (server[0].text().find(mode) != std::string::npos) modes += std::string(",") + mode;
    }
    // Statement-based logging refuses InnoDB writes under READ COMMITTED.
    execute(fmt::format("SET SESSION sql_mode = '{0}', time_zone = '+00:00', autocommit = 1, sql_safe_updates = 0, "
                        "foreign_key_checks = 1, lock_wait_timeout = {1}, innodb_lock_wait_timeout = {1}; "
                        "SET SESSION TRANSACTION ISOLATION LEVEL {2}",
                        modes, lock_seconds(), server[1].flag() ? "REPEATABLE READ" : "READ COMMITTED"),
            {});
  }

  Endpoint endpoint_;
  Duration lock_timeout_;
  std::unique_ptr<MYSQL, decltype(&mysql_close)> handle_{new_handle(), mysql_close};
  int socket_ = -1;
  unsigned long thread_ = 0;
  Value peer_;  ///< Our address and port, as the server sees them.
  std::size_t packet_limit_ = SIZE_MAX;
  bool folds_names_ = false;
  bool holds_locks_ = false;
};

}  // namespace

std::unique_ptr<Wire> dial(const Endpoint& endpoint, Duration lock_timeout) {
  return std::make_unique<MysqlWire>(endpoint, lock_timeout);
}

}  // namespace ebbkeep::mysql
