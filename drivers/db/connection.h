#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"
#include "core/model/quote.h"
#include "drivers/db/spelling.h"

namespace ebbkeep {

/// The one sorting of database errors.
enum class Fault {
  lock_timeout,
  conflict,  ///< A deadlock or a serialization failure.
  statement_timeout,
  stopped,     ///< Our own stop request.
  connection,  ///< Lost, or never made. An open transaction was rolled back.
  commit_unknown,
  bad_row,  ///< Known to be the fault of the data: a bad value, a violated constraint, an error raised by a trigger.
  privilege,
  missing,  ///< No such table, column, schema or function.
  read_only,
  other,
};

class DatabaseError : public std::runtime_error {
 public:
  DatabaseError(Fault fault, std::string code, const std::string& message)
      : std::runtime_error(message), fault_(fault), code_(std::move(code)) {}

  [[nodiscard]] Fault fault() const { return fault_; }
  /// The SQLSTATE on PostgreSQL; the error number on MySQL.
  [[nodiscard]] const std::string& code() const { return code_; }
  /// The connection is of no further use, so going on to the next table is pointless.
  [[nodiscard]] bool ends_session() const {
    return fault_ == Fault::stopped || fault_ == Fault::connection || fault_ == Fault::commit_unknown;
  }

 private:
  Fault fault_;
  std::string code_;
};

struct Failure {
  std::string message;
  Fault fault = Fault::other;
};

/// Runs one table's or aggregate's work, and returns how it failed, if it did. An error that ends the session is
/// thrown.
std::optional<Failure> failure_of(const std::function<void()>& work);

/// A parameter or a result field: text, or NULL. Reading NULL as anything but `maybe_*` or `flag` throws.
class Value {
 public:
  Value() = default;
  Value(std::nullopt_t) {}
  Value(std::string text) : text_(std::move(text)) {}
  Value(std::string_view text) : text_(text) {}
  Value(const char* text) : text_(text) {}
  Value(std::int64_t number) : text_(std::to_string(number)) {}
  Value(int number) : text_(std::to_string(number)) {}
  Value(std::uint32_t number) : text_(std::to_string(number)) {}
  Value(bool flag) : text_(flag ? "1" : "0") {}
  template <class T>
  Value(const std::optional<T>& value) : Value(value ? Value(*value) : Value()) {}

  [[nodiscard]] bool null() const { return !text_; }
  [[nodiscard]] const std::string& text() const { return text_.value(); }
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] double real() const;
  [[nodiscard]] bool flag() const { return text_ == "t" || text_ == "1" || text_ == "true"; }
  /// From microseconds since 1970, as Connection::micros selects them.
  [[nodiscard]] Instant instant() const { return Instant{Duration{integer()}}; }
  /// From a JSON array of strings.
  [[nodiscard]] std::vector<std::string> list() const;
  [[nodiscard]] const std::optional<std::string>& maybe_text() const { return text_; }
  [[nodiscard]] std::optional<std::int64_t> maybe_integer() const;
  [[nodiscard]] std::optional<Instant> maybe_instant() const;

 private:
  std::optional<std::string> text_;
};

/// A JSON array of strings: how lists travel to and from both dialects.
std::string json_list(const std::vector<std::string>& items);

/// One row of a result. Its fields are read by their column's name, or by position.
class Row {
 public:
  using Names = std::shared_ptr<const std::vector<std::string>>;

  Row() = default;
  /// Fields without names.
  Row(std::initializer_list<Value> fields) : fields_(fields) {}
  Row(Names names, std::vector<Value> fields) : names_(std::move(names)), fields_(std::move(fields)) {}

  /// The first column of that name. Throws std::logic_error when there is none.
  [[nodiscard]] const Value& operator[](std::string_view column) const;
  [[nodiscard]] bool has(std::string_view column) const;
  [[nodiscard]] const Value& operator[](std::size_t position) const { return fields_.at(position); }
  [[nodiscard]] const Value& at(std::size_t position) const { return fields_.at(position); }
  [[nodiscard]] const Value& front() const { return fields_.front(); }
  [[nodiscard]] const Value& back() const { return fields_.back(); }
  [[nodiscard]] std::size_t size() const { return fields_.size(); }
  [[nodiscard]] bool empty() const { return fields_.empty(); }
  [[nodiscard]] auto begin() const { return fields_.begin(); }
  [[nodiscard]] auto end() const { return fields_.end(); }

 private:
  Names names_;
  std::vector<Value> fields_;
};

using Parameters = std::vector<Value>;

struct Result {
  std::vector<std::string> columns;
  std::vector<Row> rows;
  std::int64_t affected = 0;
};

/// One connection, used by one thread. It never reconnects. A stop request cancels the running statement on the
/// server, no lock wait outlasts the lock timeout (MySQL counts it in whole seconds), and a statement that the server
/// is no longer working on is given up. On PostgreSQL nothing outlives a transaction, so poolers work. MySQL
/// sessions run in UTC, READ COMMITTED, utf8mb4 and strict mode.
class Connection {
 public:
  Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  [[nodiscard]] virtual Dialect dialect() const = 0;
  [[nodiscard]] virtual bool in_transaction() const = 0;
  /// Whether the server keeps every table's name in lower case, as MySQL can be set to.
  [[nodiscard]] virtual bool folds_names() const = 0;

  /// Runs SQL with `$1`-style parameters, on both dialects. Without parameters it may hold several statements, and
  /// returns the last one's result. Throws DatabaseError.
  virtual Result run(std::string_view sql, const Parameters& parameters) = 0;
  Result run(std::string_view sql) { return run(sql, {}); }
  std::vector<Row> rows(std::string_view sql, const Parameters& parameters = {}) { return run(sql, parameters).rows; }
  /// The first row of a query that always returns one.
  Row row(std::string_view sql, const Parameters& parameters = {}) { return rows(sql, parameters).at(0); }
  /// The first field of the first row; NULL when there is no row.
  Value value(std::string_view sql, const Parameters& parameters = {});

  [[nodiscard]] const Spelling& sql() const { return spelling(dialect()); }
  [[nodiscard]] std::string quote(std::string_view identifier) const { return quote_name(dialect(), identifier); }
  [[nodiscard]] std::string quote(const QualifiedName& name) const { return quote_name(dialect(), name); }
  /// For DDL and printed SQL, where parameters cannot go.
  [[nodiscard]] std::string literal(const Value& value) const;
  /// A timestamptz on PostgreSQL; a DATETIME(6) in UTC on MySQL.
  [[nodiscard]] std::string time_literal(Instant instant) const;
  /// SQL for such a time in microseconds since 1970.
  [[nodiscard]] std::string micros(std::string_view expression) const { return sql().micros(expression); }

 protected:
  friend class Transaction;
  virtual void begin() = 0;
  virtual void end(bool commit) = 0;
  virtual bool lock(std::string_view name, bool wait) = 0;
};

/// READ COMMITTED. Rolls back unless committed.
class Transaction {
 public:
  explicit Transaction(Connection& db);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  /// Throws Fault::commit_unknown when the connection is lost meanwhile.
  void commit();
  /// Takes a database-wide named lock until the transaction ends, waiting no longer than the lock timeout.
  void lock(std::string_view name);
  [[nodiscard]] bool try_lock(std::string_view name) { return db_.lock(name, false); }

 private:
  Connection& db_;
  bool open_ = true;
};

/// A transaction for reading, unless one is open already.
class ReadScope {
 public:
  explicit ReadScope(Connection& db) {
    if (!db.in_transaction()) own_.emplace(db);
  }

 private:
  std::optional<Transaction> own_;
};

/// The one place that picks the wire protocol.
std::unique_ptr<Connection> connect(const Endpoint& endpoint, Duration lock_timeout, const std::stop_token& stop);

}  // namespace ebbkeep
