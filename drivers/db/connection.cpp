#include "drivers/db/connection.h"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/db/wire.h"

namespace ebbkeep {
namespace {

template <class Number>
Number parse_number(const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || (*end != '\0' && *end != '.')) throw std::runtime_error("not a number in range: " + text);
  return number;
}

}  // namespace

std::optional<Failure> failure_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    return Failure{error.what(), error.fault()};
  } catch (const std::runtime_error& error) {
    return Failure{error.what()};
  }
}

std::int64_t Value::integer() const {
  return parse_number<std::int64_t>(text());
}

double Value::real() const {
  return parse_number<double>(text());
}

std::vector<std::string> Value::list() const {
  return nlohmann::json::parse(text()).get<std::vector<std::string>>();
}

std::optional<std::int64_t> Value::maybe_integer() const {
  return null() ? std::nullopt : std::optional(integer());
}

std::optional<Instant> Value::maybe_instant() const {
  return null() ? std::nullopt : std::optional(instant());
}

const Value& Row::operator[](std::string_view column) const {
  for (std::size_t position = 0; names_ && position < fields_.size(); ++position) {
    if ((*names_)[position] == column) return fields_[position];
  }
  throw std::logic_error(fmt::format("the result has no column \"{}\"", column));
}

bool Row::has(std::string_view column) const {
  return names_ && std::ranges::find(*names_, column) != names_->end();
}

std::string json_list(const std::vector<std::string>& items) {
  return nlohmann::json(items).dump();
}

Value Connection::value(std::string_view sql, const Parameters& parameters) {
  const Result result = run(sql, parameters);
  return result.rows.empty() ? Value() : result.rows.front().at(0);
}

std::string Connection::literal(const Value& value) const {
  return value.null() ? "NULL" : quote_text(dialect(), value.text());
}

std::string Connection::time_literal(Instant instant) const {
  return sql().time_literal(format_wall_time(instant));
}

Transaction::Transaction(Connection& db) : db_(db) {
  db_.begin();
}

Transaction::~Transaction() {
  if (!open_) return;
  try {
    db_.end(false);
  } catch (const DatabaseError&) {
    // The connection is gone, and the server rolls back without being asked.
  }
}

void Transaction::commit() {
  open_ = false;
  try {
    db_.end(true);
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::connection) throw;
    throw DatabaseError(
        Fault::commit_unknown, error.code(),
        std::string("the connection was lost during a commit, which may have succeeded: ") + error.what());
  }
}

void Transaction::lock(std::string_view name) {
  if (!db_.lock(name, true)) {
    throw DatabaseError(Fault::lock_timeout, "", fmt::format("another ebbkeep process holds the lock \"{}\"", name));
  }
}

void stream_rows(Connection& db, std::string_view query, const RowReader& reader) {
  use_wire(db, [&](Wire& wire) { wire.stream(query, reader); });
}

std::unique_ptr<Connection> connect(const Endpoint& endpoint, Duration lock_timeout, const std::stop_token& stop) {
  return watch(for_dialect(endpoint.dialect, postgres::dial, mysql::dial), endpoint, lock_timeout, stop);
}

}  // namespace ebbkeep
