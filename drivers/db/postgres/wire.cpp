// The only file that includes libpqxx.
#include "drivers/db/wire.h"

#include <random>
#include <span>
#include <sstream>

#include <fmt/core.h>
#include <pqxx/pqxx>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/db/postgres/copy.h"
#include "drivers/db/postgres/open_path.h"
#include "drivers/db/postgres/owner_functions.h"

#if PQXX_VERSION_MAJOR < 7
#include <pqxx/tablereader>
#include <pqxx/tablewriter>
#endif

namespace ebbkeep::postgres {
namespace {

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#if PQXX_VERSION_MAJOR < 7
void forbid_reconnecting(pqxx::connection& connection) {
  connection.inhibit_reactivation(true);
}

pqxx::result exec_with(pqxx::nontransaction& work, const std::string& sql, const std::vector<const char*>& values) {
  return work.exec_params(sql, pqxx::prepare::make_dynamic_params(values.begin(), values.end()));
}

void copy_lines(pqxx::nontransaction& work, const std::string& table, const std::string& columns,
                std::string_view text) {
  pqxx::tablewriter writer(work, table + " (" + columns + ")");
  writer.write_raw_line(std::string(text));
  writer.complete();
}

void read_lines(pqxx::nontransaction& work, const std::string& query,
                const std::function<void(std::span<char>)>& take) {
  pqxx::tablereader reader(work, "(" + query + "\n)");
  for (std::string line; reader.get_raw_line(line);) take(line);
  reader.complete();
}
#else
void forbid_reconnecting(pqxx::connection&) {}

pqxx::result exec_with(pqxx::nontransaction& work, const std::string& sql, const std::vector<const char*>& values) {
  pqxx::params parameters;
  for (const char* value : values) value == nullptr ? parameters.append() : parameters.append(pqxx::zview(value));
  return work.exec_params(sql, parameters);
}

void copy_lines(pqxx::nontransaction& work, const std::string& table, const std::string& columns,
                std::string_view text) {
  auto stream = pqxx::stream_to::raw_table(work, table, columns);
  // These versions take no ready-made lines, so each is taken apart for them to put together again.
  std::vector<std::optional<std::string>> row(1, std::string());
  for (std::size_t at = 0; at <= text.size(); ++at) {
    const char c = at < text.size() ? text[at] : '\n';
    if (c == '\n') {
      stream.write_row(row);
      row.assign(1, std::string());
    } else if (c == '\t') {
      row.emplace_back(std::string());
    } else if (c != '\\') {
      *row.back() += c;
    } else if (const char code = text.at(++at); code == 'N') {
      row.back().reset();
    } else {
      const std::size_t known = std::string_view("bfnrtv").find(code);
      *row.back() += known == std::string_view::npos ? code : "\b\f\n\r\t\v"[known];
    }
  }
  stream.complete();
}

void read_lines(pqxx::nontransaction& work, const std::string& query,
                const std::function<void(std::span<char>)>& take) {
  auto stream = pqxx::stream_from::query(work, query + "\n");
  for (auto line = stream.get_raw_line(); line.first; line = stream.get_raw_line())
    take({line.first.get(), line.second});
  stream.complete();
}
#endif
#pragma GCC diagnostic pop

/// Splits a line of COPY's text format, and undoes its escapes in place.
void split_copy_line(std::span<char> line, std::vector<std::optional<std::string_view>>& fields) {
  if (!line.empty() && line.back() == '\n') line = line.first(line.size() - 1);
  const std::string_view text(line.data(), line.size());
  const bool escaped = text.find('\\') != std::string_view::npos;
  fields.clear();
  for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find('\t', start), text.size());
    const std::string_view field = text.substr(start, end - start);
    if (!escaped || field == "\\N") {
      escaped ? fields.emplace_back() : fields.emplace_back(std::in_place, field.data(), field.size());
      continue;
    }
    std::size_t out = start;
    for (std::size_t at = start; at < end; ++at) {
      const std::size_t code = line[at] == '\\' ? std::string_view("bfnrtv").find(line[++at]) : std::string_view::npos;
      line[out++] = code == std::string_view::npos ? line[at] : "\b\f\n\r\t\v"[code];
    }
    fields.emplace_back(text.substr(start, out - start));
  }
}

Fault fault_of(const std::string& state) {
  const auto among = [&](std::initializer_list<std::string_view> prefixes) {
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [&](std::string_view each) { return state.starts_with(each); });
  };
  if (among({"55P03"})) return Fault::lock_timeout;
  if (among({"40"})) return Fault::conflict;
  if (among({"57014"})) return Fault::statement_timeout;
  if (among({"08", "57P", "25P03", "25P04"})) return Fault::connection;
  if (among({"22", "23", "27", "2F005", "44", "P0", "428C9", "54000"})) return Fault::bad_row;
  if (among({"42501"})) return Fault::privilege;
  if (among({"42P01", "42703", "42704", "42883", "3F000"})) return Fault::missing;
  if (among({"25006"})) return Fault::read_only;
  // A class that neither PostgreSQL nor TimescaleDB defines comes from an application's trigger.
  const bool defined = among({"0",  "10", "20", "21", "24", "25", "26", "28", "2B", "2D", "2F", "34", "38", "39",
                              "3B", "3D", "42", "53", "54", "55", "57", "58", "72", "F0", "HV", "TS", "XX"});
  return defined ? Fault::other : Fault::bad_row;
}

/// libpq's text on one line: the message with its detail and hint, without the echo of the statement.
std::string one_line(const std::string& text) {
  std::istringstream lines(text);
  std::vector<std::string> kept;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("CONTEXT:") || line.starts_with("QUERY:")) break;
    const std::size_t start = line.find_first_not_of(" \t^");
    if (start == std::string::npos || line.starts_with("LINE ")) continue;
    const std::size_t label = line.find(":  ");
    kept.push_back(line.substr(label != std::string::npos && label < line.find(' ') ? label + 3 : start));
  }
  return join(kept, ": ");
}

std::string conninfo(const Endpoint& endpoint) {
  std::map<std::string, std::string> settings = endpoint.settings;
  // insert() leaves what the user set.
  settings.insert({{"connect_timeout", std::to_string(connect_timeout.count())},
                   {"fallback_application_name", "ebbkeep"},
                   {"keepalives_idle", "15"},
                   {"keepalives_interval", "5"},
                   {"keepalives_count", "3"}});
  settings["client_encoding"] = "UTF8";
  if (!endpoint.password.empty()) settings["password"] = endpoint.password;
  std::string text;
  for (const auto& [key, value] : settings) {
    text += fmt::format("{}='{}' ", key, replace_all(replace_all(value, "\\", "\\\\"), "'", "\\'"));
  }
  return text;
}

Result decode(const pqxx::result& source) {
  Result result;
  result.affected = static_cast<std::int64_t>(source.affected_rows());
  for (pqxx::row::size_type column = 0; column < source.columns(); ++column) {
    result.columns.emplace_back(source.column_name(column));
  }
  const auto names = std::make_shared<const std::vector<std::string>>(result.columns);
  result.rows.reserve(static_cast<std::size_t>(source.size()));
  for (const auto& row : source) {
    std::vector<Value> fields;
    fields.reserve(result.columns.size());
    for (const auto& field : row) fields.push_back(field.is_null() ? Value() : Value(field.c_str()));
    result.rows.emplace_back(names, std::move(fields));
  }
  return result;
}

const char* c_string(const std::string& text) {
  if (text.find('\0') != std::string::npos) {
    throw DatabaseError(Fault::bad_row, "22021", "PostgreSQL text cannot hold a NUL character");
  }
  return text.c_str();
}

/// For a role named ebbkeep, "$user" would put ebbkeep's own tables ahead of the application's. They go last.
constexpr std::string_view own_schema_last =
    "SELECT pg_catalog.set_config('search_path', pg_catalog.array_to_string(ARRAY(SELECT "
    "pg_catalog.quote_ident(s::text) "
    "FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) s WHERE s <> 'ebbkeep' UNION ALL SELECT 'ebbkeep'), "
    "','), true) "
    "WHERE 'ebbkeep' = ANY (pg_catalog.current_schemas(false))";

/// Unlike VACUUM or CALL, for example.
bool fits_in_transaction(std::string_view sql) {
  return sql.starts_with("SET LOCAL") ||
         is_among(sql.substr(0, sql.find_first_of(blanks)), "SELECT WITH INSERT UPDATE DELETE --");
}

class PostgresWire final : public Wire {
 public:
  PostgresWire(const Endpoint& endpoint, Duration lock_timeout)
      : connection_(conninfo(endpoint)),
        socket_(connection_.sock()),
        backend_(connection_.backendpid()),
        tag_(fmt::format("/* ebbkeep {:08x} */ ", std::random_device{}())),
        lock_timeout_ms_(std::chrono::ceil<std::chrono::milliseconds>(lock_timeout).count()),
        begin_(fmt::format("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {}; SET LOCAL jit = off; "
                           "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL extra_float_digits = 3",
                           lock_timeout_ms_)) {
    forbid_reconnecting(connection_);
  }

  Result execute(std::string_view sql, const Parameters& parameters) override {
    check_names(sql);
    if (!surveyed_) survey();
    if (limits_transactions_ && !in_transaction_) send("SET transaction_timeout = 0");
    begun_by_caller_ =
        (begun_by_caller_ || sql.starts_with("BEGIN")) && !sql.ends_with("COMMIT") && !sql.ends_with("ROLLBACK");
    const auto run = [&] {
      return open_path_ ? open_path_->run(sql, parameters, in_transaction_) : send(sql, parameters);
    };
    // An open search path and Citus need settings, and only a transaction can have its own.
    const bool needs_settings = open_path_ || !worker_settings_.empty();
    if (in_transaction_ || begun_by_caller_ || !needs_settings || !fits_in_transaction(sql)) return run();
    begin();
    try {
      Result result = run();
      end(true);
      return result;
    } catch (const DatabaseError&) {
      if (in_transaction_ && connection_.is_open()) end(false);
      throw;
    }
  }

  void stream(std::string_view query, const RowReader& reader) override {
    check_names(query);
    std::vector<std::optional<std::string_view>> fields;
    const auto read = [&](std::string_view sql) {
      translate([&](pqxx::nontransaction& work) {
        read_lines(work, tag_ + std::string(sql), [&](std::span<char> line) {
          split_copy_line(line, fields);
          reader(fields);
        });
      });
    };
    if (!surveyed_) survey();
    open_path_ ? open_path_->on_users_path(query, in_transaction_, read) : read(query);
  }

  std::vector<std::string> qualified(std::vector<std::string> statements) {
    if (!surveyed_) survey();
    if (!open_path_) return statements;
    return open_path_->qualified(std::move(statements));
  }

  void copy(const std::string& table, const std::string& columns, std::string_view lines) {
    lines.remove_suffix(1);  // libpqxx ends the last line itself.
    translate([&](pqxx::nontransaction& work) { copy_lines(work, table, columns, lines); });
  }

  void begin() override {
    if (!surveyed_) survey();
    send(begin_);
    in_transaction_ = true;
    if (!worker_settings_.empty()) send(worker_settings_);
  }

  // COMMIT of a failed transaction succeeds, as a rollback. Any other statement before it raises instead.
  void end(bool commit) override {
    in_transaction_ = false;
    try {
      send(commit ? "SELECT; COMMIT" : "ROLLBACK");
    } catch (const DatabaseError& error) {
      if (error.code() == "25P02") send("ROLLBACK");
      throw;
    }
  }

  bool lock(std::string_view name, bool wait) override {
    const std::string sql =
        fmt::format("SELECT pg_{}advisory_xact_lock(hashtextextended('ebbkeep ' || $1, 0))", wait ? "" : "try_");
    return execute(sql, {name}).rows.at(0).at(0).flag() || wait;
  }

  [[nodiscard]] bool bounds_lock_waits() const override { return in_transaction_; }

  void cancel() override {
    try {
      connection_.cancel_query();
    } catch (const pqxx::failure& error) {
      throw DatabaseError(Fault::connection, "", one_line(error.what()));
    }
  }

  // Behind a pooler the process id is made up, and only the tag finds the statement; run_job replaces even that. An
  // observer that cannot see its own activity cannot judge ours.
  [[nodiscard]] Activity activity(Wire& observer) const override {
    const Result seen = observer.execute(
        "SELECT bool_or(pid = pg_backend_pid()) AS sees_itself, bool_or(pid <> pg_backend_pid()) AS sees_ours, "
        "bool_or(wait_event_type = 'Lock') AS waiting "
        "FROM pg_stat_activity WHERE state = 'active' AND (pid IN (pg_backend_pid(), $1) OR strpos(query, $2) > 0 "
        "OR (usename = session_user AND backend_type = 'client backend' AND starts_with(query, 'CALL _timescaledb')))",
        {backend_, tag_});
    const Row& row = seen.rows.at(0);
    if (row["waiting"].flag()) return Activity::waiting_for_lock;
    return row["sees_itself"].flag() && !row["sees_ours"].flag() ? Activity::gone : Activity::working;
  }

  void evict(Wire& observer) const override {
    observer.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state LIKE 'idle in%' AND starts_with(query, $1)",
        {tag_});
  }

  [[nodiscard]] int socket() const override { return socket_; }

  void refuse(const std::map<QualifiedName, Problem>& relations) {
    refused_.clear();
    for (const auto& [name, problem] : relations)
      refused_.emplace(" " + quote_name(Dialect::postgres, name), to_string(problem));
  }

 private:
  /// A name at the start of a literal is only a function's argument, so the job of such a table can still be removed.
  void check_names(std::string_view sql) const {
    for (const auto& [name, reason] : refused_) {
      if (sql.find(name) != std::string_view::npos) throw DatabaseError(Fault::privilege, "42501", reason);
    }
  }

  Result send(std::string_view sql, const Parameters& parameters = {}) {
    const std::string text = tag_ + std::string(sql);
    c_string(text);
    std::vector<const char*> values;
    for (const Value& value : parameters) values.push_back(value.null() ? nullptr : c_string(value.text()));
    Result result;
    translate([&](pqxx::nontransaction& work) {
      result = decode(values.empty() ? work.exec(text) : exec_with(work, text, values));
    });
    return result;
  }

  /// Completes `begin_` with what this server needs and allows. It is not part of connecting, which nothing watches.
  void survey() {
    const Row found = send(
                          "SELECT pg_catalog.current_setting('transaction_timeout', true) AS transaction_timeout, "
                          "pg_catalog.current_setting('citus.version', true) AS citus, "
                          "pg_catalog.current_setting('TimeZone') AS zone")
                          .rows.at(0);
    // A killed ebbkeep must not keep its locks, so the server checks that it is there. Windows refuses to.
    try {
      send("SELECT pg_catalog.set_config('client_connection_check_interval', '1s', true)");
      begin_ += "; SET LOCAL client_connection_check_interval = '1s'";
    } catch (const DatabaseError& error) {
      if (error.code() != "22023") throw;
    }
    // From PostgreSQL 17. It would end the session in the middle of a conversion, as it would pg_dump's.
    limits_transactions_ = found["transaction_timeout"].maybe_text().value_or("0") != "0";
    if (!found["transaction_timeout"].null()) begin_ += "; SET LOCAL transaction_timeout = 0";
    if (!found["citus"].null()) {
      // Values travel between nodes as text, and either node may print one for a hash, so all must print alike. In
      // other date styles, a zone's abbreviation can mean several zones.
      // Citus sends its workers the whole text that holds a propagated SET, so these travel by themselves.
      worker_settings_ = fmt::format(
          "SET LOCAL citus.propagate_set_commands = local; SET LOCAL lock_timeout = {}; SET LOCAL DateStyle = ISO; "
          "SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; "
          "SET LOCAL TimeZone = {}; SET LOCAL citus.propagate_set_commands = none",
          lock_timeout_ms_, quote_text(Dialect::postgres, found["zone"].text()));
    }
    begin_ += fmt::format("; {}", own_schema_last);
    OpenPath path([this](std::string_view sql, const Parameters& parameters) { return send(sql, parameters); });
    if (path.is_open()) open_path_ = std::move(path);
    surveyed_ = true;
  }

  // Transactions are ours: in libpqxx 6 a `work` that has failed goes on in autocommit. That version also drops the
  // SQLSTATE of the errors that are caught by type here.
  template <class Call>
  void translate(Call call) {
    const auto fail = [&](const std::string& state, const std::exception& error) {
      const Fault fault = connection_.is_open() ? fault_of(state) : Fault::connection;
      return DatabaseError(fault, state, one_line(error.what()));
    };
    try {
      pqxx::nontransaction work(connection_);
      call(work);
    } catch (const pqxx::insufficient_privilege& error) {
      throw fail("42501", error);
    } catch (const pqxx::deadlock_detected& error) {
      throw fail("40P01", error);
    } catch (const pqxx::transaction_rollback& error) {
      throw fail("40001", error);
    } catch (const pqxx::sql_error& error) {
      throw fail(error.sqlstate().empty() ? "08006" : std::string(error.sqlstate()), error);
    } catch (const pqxx::failure& error) {
      throw fail("08006", error);
    }
  }

  pqxx::connection connection_;
  int socket_;
  int backend_;
  std::string tag_;
  std::int64_t lock_timeout_ms_;
  std::string begin_;
  std::string worker_settings_;  ///< What Citus's workers must have in common with this session.
  bool surveyed_ = false;
  bool in_transaction_ = false;
  bool begun_by_caller_ = false;  ///< A transaction that a statement opened must not be committed here.
  bool limits_transactions_ = false;
  std::optional<OpenPath> open_path_;
  std::map<std::string, std::string> refused_;  ///< Quoted names after a space, each with the reason.
};

}  // namespace

std::unique_ptr<Wire> dial(const Endpoint& endpoint, Duration lock_timeout) {
  try {
    return std::make_unique<PostgresWire>(endpoint, lock_timeout);
  } catch (const pqxx::failure& error) {
    throw DatabaseError(Fault::connection, "08001", one_line(error.what()));
  }
}

std::vector<std::string> qualified(Connection& db, std::vector<std::string> statements) {
  use_wire(db, [&](Wire& wire) { statements = dynamic_cast<PostgresWire&>(wire).qualified(std::move(statements)); });
  return statements;
}

void refuse_statements_on(Connection& db, const std::map<QualifiedName, Problem>& relations) {
  use_wire(db, [&](Wire& wire) { dynamic_cast<PostgresWire&>(wire).refuse(relations); });
}

void copy_in(Connection& db, const QualifiedName& table, const std::vector<std::string>& columns,
             std::string_view lines) {
  if (lines.empty()) return;
  use_wire(db, [&](Wire& wire) {
    dynamic_cast<PostgresWire&>(wire).copy(db.quote(table), quote_names(Dialect::postgres, columns), lines);
  });
}

}  // namespace ebbkeep::postgres
