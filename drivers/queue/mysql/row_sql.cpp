#include "drivers/queue/mysql/row_sql.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "core/time/written_time.h"
#include "drivers/aggregates/aggregates.h"

namespace ebbkeep::mysql {
namespace {

using namespace std::chrono;
using namespace std::chrono_literals;

constexpr std::size_t statement_rows = 1000;

DatabaseError bad_row(const std::string& message) {
  return {Fault::bad_row, "", message};
}

/// In an integer column the server would round such a number without a warning.
bool has_fraction(const std::string& number) {
  const long double value = std::strtold(number.c_str(), nullptr);
  return std::isfinite(value) && value != std::trunc(value);
}

bool among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

}  // namespace

// Pramnos binds a boolean as an integer, and updates every column of conflict_update.
JsonRow read_queued_row(const Queue& queue, const Row& stored) {
  JsonRow row = parse_row(stored["id"].integer(), stored["data"].maybe_text().value_or("null"));
  const bool typed = std::erase_if(row.fields, [](const Field& field) { return field.name == typed_note; }) > 0;
  if (typed || !queue.of_application) return row;
  row.resets_omitted = true;
  for (Field& field : row.fields) {
    if (field.kind == Field::Kind::boolean) field = {field.name, Field::Kind::number, field.text == "true" ? "1" : "0"};
  }
  return row;
}

RowSql::RowSql(Session& session, const QueuedTable& queued, std::optional<std::string> zone)
    : session_(session),
      db_(session.db),
      table_(queued.table),
      rule_(queued.rule()),
      time_(queued.time),
      zone_(std::move(zone)),
      feeds_(feeds_aggregates(session, table_)),
      session_zone_(db_, zone_),
      counter_(db_.value("SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() "
                         "AND TABLE_NAME = $1 AND EXTRA LIKE '%auto_increment%'",
                         {table_.relation.name.name})
                   .maybe_text()) {}

const Column& RowSql::column(const Field& field) const {
  const Column* found = table_.relation.column(field.name);
  if (found == nullptr)
    throw bad_row(fmt::format("column \"{}\" does not exist in {}", field.name, table_.declared.name));
  if (found->generated) throw bad_row(fmt::format("column \"{}\" is generated; leave it out of the row", field.name));
  return *found;
}

bool RowSql::updates(const Field& field) const {
  return !among(rule_.conflict, field.name) && (!rule_.conflict_update || among(*rule_.conflict_update, field.name));
}

std::vector<std::string> RowSql::omitted_updates(const JsonRow& row) const {
  if (!row.resets_omitted || !rule_.conflict_update) return {};
  std::vector<std::string> names = *rule_.conflict_update;
  std::erase_if(names, [&](const std::string& name) { return row.field(name) != nullptr; });
  return names;
}

/// What the clocks of a zone, or of the server, show at an instant.
Instant RowSql::wall_time(Instant instant, const std::optional<std::string>& zone) {
  return instant + (zone ? zone_offset(*zone, instant) : session_zone_.offset_at(instant));
}

// As in PostgreSQL, a time that the clocks repeat is its later occurrence, and one that they skip moves forward.
Instant RowSql::instant_of(Instant wall, const std::optional<std::string>& zone) {
  const auto by_offset_at = [&](Instant near) { return wall - (wall_time(near, zone) - near); };
  const Instant later = by_offset_at(wall + 24h);
  return wall_time(later, zone) == wall ? later : by_offset_at(wall - 24h);
}

std::optional<std::string> RowSql::zone_of(const Column& of) const {
  return of.name == time_.name ? time_.zone : std::nullopt;
}

/// What the column is to hold: UTC for an instant, and else the clock's reading.
Instant RowSql::stored_time(const Field& field) {
  const Column& to = column(field);
  std::optional<WrittenTime> written;
  if (field.kind == Field::Kind::string) written = read_iso_time(field.text);
  if (field.kind == Field::Kind::number && field.name == time_.name) {
    if (const auto instant = read_unix_time(field.text)) written = {*instant, Duration{}};
  }
  if (!written) {
    throw bad_row(
        fmt::format("column \"{}\": {:.60} is not a time as ISO 8601 writes one, such as \"2026-03-01T12:00:00Z\"",
                    field.name, field.json()));
  }
  const auto [wall, offset] = *written;
  if (to.time_kind == TimeKind::instant) return offset ? wall - *offset : instant_of(wall, zone_);
  const Instant local = offset && zone_of(to) ? wall_time(wall - *offset, zone_of(to)) : wall;
  return to.time_kind == TimeKind::date ? floor<days>(local) : local;
}

std::optional<Instant> RowSql::moment(const JsonRow& row) {
  const Field* field = row.field(time_.name);
  if (field == nullptr || field->kind == Field::Kind::null) return std::nullopt;
  if (time_.is_epoch()) return read_unix_time(field->text, ticks_per_second(time_.unit.value()));
  const Instant stored = stored_time(*field);
  return !time_.is_instant() && time_.zone ? instant_of(stored, time_.zone) : stored;
}

std::optional<Instant> RowSql::readable_moment(const JsonRow& row) {
  try {
    return moment(row);
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::bad_row) throw;
    return std::nullopt;
  }
}

std::vector<std::string> RowSql::marks(const JsonRow& row) {
  const std::optional<Instant> time = readable_moment(row);
  if (!time) return {};
  const Instant second = floor<seconds>(*time);
  return {format_wall_time(second), format_wall_time(wall_time(second, session_.config.queue.time_zone)),
          format_wall_time(wall_time(second, time_.zone.value_or("UTC")))};
}

/// The value that a field gives its column, as SQL for the connection's present zone.
std::string RowSql::literal(const Field& field) {
  const Column& to = column(field);
  if (field.kind == Field::Kind::null) return "NULL";
  if (is_temporal(to.time_kind)) {
    const Instant stored = stored_time(field);
    const Instant time = to.time_kind == TimeKind::instant ? session_zone_.reading(stored) : stored;
    if (time == floor<seconds>(time)) return "'" + format_wall_time(time) + "'";
    // Cut to the column's precision, so that it compares equal to what is stored.
    return fmt::format("CAST('{}' AS DATETIME{})", format_wall_time(time),
                       to.type.substr(std::min(to.type.find('('), to.type.size()), 3));
  }
  const bool textual =
      to.type.find("char") != std::string::npos || to.type.find("text") != std::string::npos || to.type == "json";
  if (field.kind == Field::Kind::boolean && !textual) return field.text;
  // Anywhere else a number goes as text, which the server converts exactly to the column's type.
  if (to.type.starts_with("bit") &&
      (field.kind == Field::Kind::number || (!field.text.empty() && std::ranges::all_of(field.text, is_digit)))) {
    return field.text;
  }
  if (to.is_integer() && has_fraction(field.text)) {
    throw bad_row(fmt::format("column \"{}\": {:.60} is not a whole number", field.name, field.json()));
  }
  return quote_text(Dialect::mysql, field.text);
}

JsonRow RowSql::portable(JsonRow row) {
  for (Field& field : row.fields) {
    literal(field);  // Throws for a value that no drain could write.
    if (column(field).time_kind != TimeKind::instant || field.kind == Field::Kind::null) continue;
    field.text = format_instant(stored_time(field));
    field.kind = Field::Kind::string;
  }
  return row;
}

std::optional<std::string> RowSql::key_sql(const JsonRow& row) {
  std::vector<std::string> matches;
  for (const std::string& name : rule_.conflict) {
    const Field* field = row.field(name);
    if (field == nullptr) return std::nullopt;
    // A decimal is compared as the column would round it.
    const std::string& type = column(*field).type;
    const std::string value = type.starts_with("decimal(")
                                  ? fmt::format("CAST({} AS {})", literal(*field), type.substr(0, type.find(')') + 1))
                                  : literal(*field);
    matches.push_back(fmt::format("{} = {}", db_.quote(name), value));
  }
  return matches.empty() ? std::nullopt : std::optional(join(matches, " AND "));
}

// ON DUPLICATE KEY UPDATE answers to every unique key, not just the declared one, and wants every required column.
bool RowSql::upserts_in_bulk(const JsonRow& shape) const {
  const auto& relation = table_.relation;
  const auto is_key = [&](const Index& index) {
    return index.unique && std::ranges::is_permutation(index.columns, rule_.conflict);
  };
  const auto harmless = [&](const Index& index) {
    const bool numbered = counter_ && among(index.columns, *counter_) && shape.field(*counter_) == nullptr;
    return !index.unique || is_key(index) || numbered;
  };
  const auto filled = [&](const Column& each) {
    return !each.not_null || each.has_default || each.generated || shape.field(each.name) != nullptr;
  };
  return std::ranges::any_of(relation.indexes, is_key) && std::ranges::all_of(relation.indexes, harmless) &&
         std::ranges::all_of(relation.columns, filled);
}

std::string RowSql::insert_sql(JsonRows rows) {
  std::vector<std::string> names;
  std::vector<std::string> assignments;
  for (const Field& field : rows.front().fields) {
    names.push_back(db_.quote(column(field).name));
    if (updates(field)) assignments.push_back(fmt::format("{0} = VALUES({0})", names.back()));
  }
  for (const std::string& name : omitted_updates(rows.front())) {
    assignments.push_back(fmt::format("{0} = VALUES({0})", db_.quote(name)));
  }
  std::string sql = fmt::format("INSERT INTO {} ({}) VALUES ", db_.quote(table_.relation.name), join(names));
  for (const JsonRow& row : rows) {
    sql += &row == rows.data() ? "(" : ",(";
    for (const Field& field : row.fields) sql.append(&field == row.fields.data() ? "" : ",").append(literal(field));
    sql += ')';
  }
  if (rule_.conflict.empty() || !upserts_in_bulk(rows.front())) return sql;
  if (assignments.empty()) assignments.push_back(fmt::format("{0} = {0}", db_.quote(rule_.conflict.front())));
  return sql + " ON DUPLICATE KEY UPDATE " + join(assignments);
}

/// Where one upsert cannot do it, looks the row's key up, and then inserts or updates.
void RowSql::write_alone(const JsonRow& row) {
  const std::string table = db_.quote(table_.relation.name);
  // Built first, so that a row is read the same whether or not its key exists.
  const std::string insert = insert_sql({&row, 1});
  if (rule_.conflict.empty() || upserts_in_bulk(row)) {
    try {
      db_.run(insert);
      return;
    } catch (const DatabaseError& error) {
      // An upsert checks the proposed row, where a partial one may fail a CHECK on a column that it omits.
      if (error.code() != "4025" && error.code() != "3819") throw;
    }
  }
  const std::optional<std::string> key = key_sql(row);
  // A comparison, unlike an insert, takes a bad value for some other value, and only warns.
  if (!key || db_.rows(fmt::format("SELECT 1 FROM {} WHERE {} LIMIT 1 FOR UPDATE", table, *key)).empty() ||
      db_.value("SELECT @@warning_count").integer() > 0) {
    db_.run(insert);
    return;
  }
  std::vector<std::string> assignments;
  for (const Field& field : row.fields) {
    if (updates(field)) assignments.push_back(fmt::format("{} = {}", db_.quote(field.name), literal(field)));
  }
  for (const std::string& name : omitted_updates(row)) assignments.push_back(db_.quote(name) + " = DEFAULT");
  if (!assignments.empty()) db_.run(fmt::format("UPDATE {} SET {} WHERE {}", table, join(assignments), *key));
}

void RowSql::note_late(JsonRows rows) {
  std::map<sys_days, std::pair<Instant, Instant>> by_day;
  for (const JsonRow& row : rows) {
    if (const std::optional<Instant> time = readable_moment(row)) {
      auto& [oldest, newest] = by_day.try_emplace(floor<days>(*time), *time, *time).first->second;
      oldest = std::min(oldest, *time);
      newest = std::max(newest, *time);
    }
  }
  // A column without fractions may round a time up into the next bucket.
  for (const auto& [day, span] : by_day) note_late_rows(session_, table_, span.first, ceil<seconds>(span.second));
}

/// The times of the stored rows that these will update, each as a row of one field. Where the key holds the time
/// column, they are the rows' own.
std::vector<JsonRow> RowSql::replaced_times(JsonRows rows) {
  if (among(rule_.conflict, time_.name)) return {};
  std::vector<JsonRow> times;
  for (std::size_t first = 0; first < rows.size(); first += statement_rows) {
    std::vector<std::string> keys;
    for (const JsonRow& row : rows.subspan(first, std::min(statement_rows, rows.size() - first))) {
      if (const std::optional<std::string> key = key_sql(row)) keys.push_back(*key);
    }
    if (keys.empty()) continue;
    for (const Row& stored :
         db_.rows(fmt::format("SELECT {0} AS at FROM {1} WHERE ({2}) AND {0} IS NOT NULL FOR UPDATE",
                              db_.quote(time_.name), db_.quote(table_.relation.name), join(keys, " OR ")))) {
      const std::string_view utc = time_.is_instant() ? "Z" : "";
      times.push_back({.fields = {{time_.name, Field::Kind::string, stored["at"].text() + std::string(utc)}}});
    }
  }
  return times;
}

/// The offset that a row must be written at, because one of its instants lies in an hour that the zone repeats.
std::optional<Duration> RowSql::needed_offset(const JsonRow& row) {
  if (session_zone_.is_utc()) return std::nullopt;
  for (const Field& field : row.fields) {
    if (column(field).time_kind != TimeKind::instant || field.kind == Field::Kind::null) continue;
    if (const Instant time = stored_time(field); session_zone_.repeats(time)) return session_zone_.offset_at(time);
  }
  return std::nullopt;
}

void RowSql::write_in_zone(JsonRows rows) {
  for (JsonRows left = rows; !left.empty();) {
    const std::optional<Duration> offset = needed_offset(left.front());
    session_zone_.enter(offset);
    std::size_t run = 1;
    if (rows.size() > 1 && (rule_.conflict.empty() || upserts_in_bulk(left.front()))) {
      const auto alike = [&](const JsonRow& row) {
        return row.same_shape(left.front()) && needed_offset(row) == offset;
      };
      while (run < std::min(left.size(), statement_rows) && alike(left[run])) ++run;
      db_.run(insert_sql(left.first(run)));
    } else {
      write_alone(left.front());
    }
    left = left.subspan(run);
  }
}

/// The client library takes a SIGNAL under one of its own numbers for a broken packet. The server still has the error.
DatabaseError RowSql::signalled(const DatabaseError& error) const {
  if (error.code() != "2027") return error;
  const std::vector<Row> errors = db_.rows("SHOW ERRORS LIMIT 1");
  return errors.empty() ? error : DatabaseError(Fault::bad_row, errors[0]["Code"].text(), errors[0]["Message"].text());
}

void RowSql::write(JsonRows rows) {
  if (feeds_) note_late(replaced_times(rows));
  try {
    write_in_zone(rows);
  } catch (const DatabaseError& error) {
    const DatabaseError cause = signalled(error);
    session_zone_.leave();
    throw DatabaseError(cause);
  }
  session_zone_.leave();
  if (feeds_) note_late(rows);
}

}  // namespace ebbkeep::mysql
