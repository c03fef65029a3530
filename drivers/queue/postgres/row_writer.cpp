#include "drivers/queue/backend.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "core/time/written_time.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/db/owner_rights.h"
#include "drivers/db/postgres/copy.h"
#include "drivers/queue/row_errors.h"

namespace ebbkeep::postgres {
namespace {

using namespace std::chrono_literals;

/// How a column's type bears on turning JSON into COPY's text.
enum class Reads { text, integer, number, jsonb, json, date };

Reads reads_of(std::string_view type, bool holds_dates) {
  if (holds_dates) return Reads::date;
  if (type == "smallint" || type == "integer" || type == "bigint") return Reads::integer;
  if (type == "double precision" || type == "real" || type == "numeric") return Reads::number;
  return type == "jsonb" ? Reads::jsonb : type == "json" ? Reads::json : Reads::text;
}

/// `7` for `7.0`, which is how many programs write an integer, and which an integer column would refuse.
std::string_view without_zero_fraction(std::string_view number) {
  const std::size_t point = number.find('.');
  const bool whole =
      point != std::string_view::npos && number.find_first_not_of('0', point + 1) == std::string_view::npos;
  return whole ? number.substr(0, point) : number;
}

void append_escaped(std::string& out, std::string_view text) {
  constexpr std::string_view special = "\\\t\n\r";
  for (const char c : text) {
    if (c == '\\' || c == '\t' || c == '\n' || c == '\r') {
      out += '\\';
      out += std::string_view("\\tnr")[special.find(c)];
    } else {
      out += c;
    }
  }
}

/// Rows in COPY's text format, and bounds on their times.
struct CopyText {
  std::string lines;
  Instant oldest = Instant::max();
  Instant newest = Instant::min();

  void cover(Instant time, Duration margin = {}) {
    oldest = std::min(oldest, time - margin);
    newest = std::max(newest, time + margin);
  }
};

/// Writes through `ebbkeep.write_many`, except that new rows which it would only insert go by COPY, several times
/// faster. Whatever COPY might store differently, or fails on, is left to `write_many`.
class PostgresWriter final : public RowWriter {
 public:
  PostgresWriter(Session& session, const QueuedTable& queued, std::optional<std::string> zone)
      : session_(session),
        db_(session.db),
        queued_(queued),
        table_(queued.table),
        time_(queued.time),
        zone_(std::move(zone)) {
    for (const Row& row : db_.rows(sql_file("queue/postgres/writable_columns.sql"), {table_.relation.oid})) {
      columns_[row["name"].text()] = reads_of(row["type"].text(), row["holds_dates"].flag());
    }
  }

  void prepare() override {
    db_.run("SET CONSTRAINTS ALL IMMEDIATE" + (zone_ ? "; SET LOCAL TimeZone = " + db_.literal(*zone_) : ""));
    rights_.emplace(db_, queued_.server, table_.relation, Access::write);
    // COPY would pass over rules, refuses row-level security, and cannot run with the owner's rights.
    may_copy_ = !rights_->confined() && !table_.relation.row_security &&
                !db_.value("SELECT ebbkeep.may_skip_rows(ebbkeep.target($1))", {sql_name()}).flag();
  }

  RowCounts write(JsonRows rows) override {
    for (const JsonRow& row : rows) refuse_ambiguous_dates(row);
    if (const std::optional<CopyText> text = copy_text(rows); text && copy(rows.front(), *text)) {
      return {.written = std::ssize(rows)};
    }
    std::string array = "[";
    for (const JsonRow& row : rows) array += json_of(row) + ',';
    array.back() = ']';
    // Triggers would see the same role and settings in a drain, so their tables' late rows can be queued too.
    if (zone_ == session_.config.queue.time_zone) db_.run("SET LOCAL ebbkeep.writes_as_drain = on");
    const Row counts =
        rights_.value()
            .rows("SELECT * FROM ebbkeep.write_many($1::text, $2::jsonb)", {sql_name(), std::move(array)})
            .at(0);
    return {counts["written"].integer(), counts["queued"].integer()};
  }

 private:
  /// Another configuration may have declared another table under this one's declared name.
  [[nodiscard]] std::string sql_name() const { return db_.quote(table_.relation.name); }

  /// The server would read such a date by its DateStyle, which says nothing about the file.
  void refuse_ambiguous_dates(const JsonRow& row) const {
    for (const Field& field : row.fields) {
      const auto column = columns_.find(field.name);
      if (column == columns_.end() || column->second != Reads::date || !has_ambiguous_date(field.text)) continue;
      throw DatabaseError(Fault::bad_row, "22007",
                          fmt::format("column \"{}\": {:.60} is ambiguous; write dates as ISO 8601 does, such as "
                                      "\"2026-03-04\" or \"2026-03-04T12:00:00Z\"",
                                      field.name, field.json()));
    }
  }

  [[nodiscard]] std::string json_of(JsonRow row) const {
    for (Field& field : row.fields) {
      if (field.kind != Field::Kind::number) continue;
      const auto column = columns_.find(field.name);
      if (column != columns_.end() && column->second == Reads::integer)
        field.text.resize(without_zero_fraction(field.text).size());
    }
    return row.json();
  }

  [[nodiscard]] std::optional<CopyText> copy_text(JsonRows rows) const {
    std::vector<Reads> reads;
    for (const Field& field : rows.front().fields) {
      const auto found = columns_.find(field.name);
      if (found == columns_.end()) return std::nullopt;
      reads.push_back(found->second);
    }
    if (reads.empty() || !may_copy_) return std::nullopt;
    CopyText text;
    for (const JsonRow& row : rows) {
      if (!row.same_shape(rows.front())) return std::nullopt;
      for (std::size_t i = 0; i < reads.size(); ++i) {
        const Field& field = row.fields[i];
        if (!(field.name == time_.name ? append_time(text, field) : append_value(text.lines, field, reads[i]))) {
          return std::nullopt;
        }
        text.lines += '\t';
      }
      text.lines.back() = '\n';
    }
    return text;
  }

  static bool append_value(std::string& out, const Field& field, Reads reads) {
    if (field.kind == Field::Kind::null) {
      out += "\\N";
      return true;
    }
    if (reads == Reads::jsonb) {
      append_escaped(out, field.json());
      return true;
    }
    if (reads == Reads::json || field.kind == Field::Kind::nested || field.text.find('\0') != std::string::npos)
      return false;
    std::string_view text = field.text;
    if (field.kind == Field::Kind::number) {
      if (reads == Reads::integer) text = without_zero_fraction(text);
      // jsonb spells out an exponent, and has no negative zero.
      if (reads != Reads::number && text.find_first_of("eE") != std::string_view::npos) return false;
      if (text.starts_with('-') && text.find_first_of("123456789") >= text.find_first_of("eE")) text.remove_prefix(1);
    }
    append_escaped(out, text);
    return true;
  }

  bool append_time(CopyText& text, const Field& field) const {
    if (time_.is_epoch() || field.kind == Field::Kind::number) {
      const auto time = read_unix_time(field.text, ticks_per_second(time_.unit.value_or(TimeUnit::s)));
      if (!time || (time_.zone && !time_.is_epoch())) return false;
      text.cover(*time, time_.whole_days() ? 24h : 1s);
      if (time_.is_epoch()) return append_value(text.lines, field, columns_.at(field.name));
      text.lines += format_instant(*time);
      return true;
    }
    const auto time = read_iso_time(field.text);
    if (!time || (time->offset && time_.zone)) return false;
    if (time->offset && time_.is_instant()) {
      text.cover(time->wall - *time->offset, 1s);
    } else {
      // Only the server knows which clock this is.
      text.cover(time->wall, time_.kind == TimeKind::local && !time_.zone ? 1s : 40h);
    }
    text.lines += field.text;
    return true;
  }

  /// Whether any row between two times might have to be queued, or supersede a failed one.
  bool might_queue(Instant oldest, Instant newest) {
    if (!queued_.rule().deferred) return false;
    const std::string near = fmt::format(
        "targetdate BETWEEN timezone('UTC', {}) - interval '1 day' AND timezone('UTC', {}) + interval '1 day'",
        db_.time_literal(oldest), db_.time_literal(newest));
    return db_
        .value(fmt::format("SELECT {} < ebbkeep.write_cutoff($3) OR $2 AND (EXISTS "
                           "(SELECT FROM {} WHERE status IN (0, 2) AND tablename = $1 AND {}) "
                           "OR ebbkeep.lookups_miss_failed_rows($1))",
                           db_.time_literal(oldest), queued_.queue.table, queued_.key_has_time() ? near : "true"),
               {queued_.name(), !queued_.rule().conflict.empty(), sql_name()})
        .flag();
  }

  bool copy(const JsonRow& shape, const CopyText& text) {
    const bool dated = text.oldest <= text.newest;
    if (dated && text.oldest < std::chrono::sys_days{2y / 1 / 1}) return false;
    if (might_queue(dated ? text.oldest : queued_.server.now, dated ? text.newest : queued_.server.now)) return false;
    std::vector<std::string> columns(shape.fields.size());
    std::ranges::transform(shape.fields, columns.begin(), &Field::name);
    const auto send = [&] {
      copy_in(db_, table_.relation.name, columns, text.lines);
      return true;
    };
    if (try_rows(session_, send)) return false;
    if (dated) note_late_rows(session_, table_, text.oldest, text.newest);
    return true;
  }

  Session& session_;
  Connection& db_;
  QueuedTable queued_;
  const Table& table_;
  TimeColumn time_;
  std::optional<std::string> zone_;
  std::optional<OwnerRights> rights_;  ///< For the current transaction.
  std::map<std::string, Reads> columns_;
  bool may_copy_ = false;
};

}  // namespace

std::unique_ptr<RowWriter> row_writer(Session& session, const QueuedTable& queued,
                                      const std::optional<std::string>& zone) {
  return std::make_unique<PostgresWriter>(session, queued, zone);
}

}  // namespace ebbkeep::postgres
