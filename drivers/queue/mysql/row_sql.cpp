#include "drivers/queue/mysql/row_sql.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "core/time/written_time.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/db/time_sql.h"

namespace ebbkeep::mysql {
namespace {

using namespace std::chrono;
using namespace std::chrono_literals;

constexpr std::size_t statement_rows = 1000;
constexpr std::size_t remembered_offsets = 20'000;

DatabaseError bad_row(const std::string& message) {
  return {Fault::bad_row, "", message};
}

bool holds_time(const Column& column) {
  return column.time_kind == TimeKind::instant || column.time_kind == TimeKind::local ||
         column.time_kind == TimeKind::date;
}

/// The server would round it without a word.
bool has_fraction(const std::string& number) {
  const long double value = std::strtold(number.c_str(), nullptr);
  return std::isfinite(value) && value != std::trunc(value);
}

bool among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

}  // namespace

RowSql::RowSql(Session& session, const Table& table, std::optional<std::string> zone)
    : session_(session),
      db_(session.db),
      table_(table),
      rule_(table.declared.writes),
      time_(table.time().value()),
      zone_(std::move(zone)),
      feeds_(feeds_aggregates(session, table)) {}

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

// The server's zone may have no name, so the server is asked: about each midnight, and exactly only on a day when the
// clocks change.
Duration RowSql::server_offset(Instant instant) {
  const auto ask = [&](Instant at) {
    if (server_offsets_.size() > remembered_offsets) server_offsets_.clear();
    if (const auto known = server_offsets_.find(at); known != server_offsets_.end()) return known->second;
    return server_offsets_[at] = ebbkeep::server_offset(session_, at);
  };
  const Instant midnight = floor<days>(std::clamp<Instant>(instant, Instant{}, sys_days{3000y / 1 / 1}));
  const Duration at_midnight = ask(midnight);
  return at_midnight == ask(midnight + 24h) ? at_midnight : ask(floor<minutes>(instant));
}

Instant RowSql::wall_time(Instant instant, const std::optional<std::string>& zone) {
  return instant + (zone ? zone_offset(*zone, instant) : server_offset(instant));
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

/// What the column is to hold: UTC for an instant, as this session speaks it, and else the clock's reading.
Instant RowSql::stored_time(const Field& field) {
  const Column& to = column(field);
  std::optional<WrittenTime> written;
  if (field.kind == Field::Kind::string) written = read_iso_time(field.text);
  if (field.kind == Field::Kind::number && field.name == time_.name) {
    if (const auto instant = read_unix_time(field.text)) written = {*instant, Duration{}};
  }
  if (!written) {
    throw bad_row(
        fmt::format("column \"{}\": {:.60} is not a time such as \"2026-03-01T12:00:00Z\"", field.name, field.json()));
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
  return time_.kind != TimeKind::instant && time_.zone ? instant_of(stored, time_.zone) : stored;
}

std::string RowSql::literal(const Field& field) {
  const Column& to = column(field);
  if (field.kind == Field::Kind::null) return "NULL";
  if (holds_time(to)) {
    const Instant time = stored_time(field);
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
  if (to.time_kind == TimeKind::integer && has_fraction(field.text)) {
    throw bad_row(fmt::format("column \"{}\": {:.60} is not a whole number", field.name, field.json()));
  }
  return quote_text(Dialect::mysql, field.text);
}

JsonRow RowSql::portable(JsonRow row) {
  for (Field& field : row.fields) {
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
    matches.push_back(fmt::format("{} = {}", db_.quote(name), literal(*field)));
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
    const Column* first = index.columns.empty() ? nullptr : relation.column(index.columns.front());
    const bool counted = index.primary && first != nullptr && first->has_default &&
                         first->time_kind == TimeKind::integer && shape.field(first->name) == nullptr;
    return !index.unique || is_key(index) || counted;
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

void RowSql::write_alone(const JsonRow& row) {
  const std::string table = db_.quote(table_.relation.name);
  // Built first, so that a row is read the same whether or not its key exists.
  const std::string insert = insert_sql({&row, 1});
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
  if (!assignments.empty()) db_.run(fmt::format("UPDATE {} SET {} WHERE {}", table, join(assignments), *key));
}

void RowSql::note_late(JsonRows rows) {
  std::map<sys_days, std::pair<Instant, Instant>> by_day;
  for (const JsonRow& row : rows) {
    if (const std::optional<Instant> time = moment(row)) {
      auto& [oldest, newest] = by_day.try_emplace(floor<days>(*time), *time, *time).first->second;
      oldest = std::min(oldest, *time);
      newest = std::max(newest, *time);
    }
  }
  // A column without fractions may round a time up into the next bucket.
  for (const auto& [day, span] : by_day) note_late_rows(session_, table_, span.first, ceil<seconds>(span.second));
}

void RowSql::write(JsonRows rows) {
  for (JsonRows left = rows; !left.empty();) {
    std::size_t run = 1;
    // A lone row takes the exact way, so that a partial one is never failed for a CHECK on the columns that it omits.
    if (rows.size() > 1 && (rule_.conflict.empty() || upserts_in_bulk(left.front()))) {
      while (run < std::min(left.size(), statement_rows) && left[run].same_shape(left.front())) ++run;
      db_.run(insert_sql(left.first(run)));
    } else {
      write_alone(left.front());
    }
    left = left.subspan(run);
  }
  if (feeds_) note_late(rows);
}

}  // namespace ebbkeep::mysql
