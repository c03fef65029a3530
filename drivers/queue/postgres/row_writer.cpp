#include "drivers/queue/row_writer.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "core/time/written_time.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/db/postgres/copy.h"

namespace ebbkeep::postgres {
namespace {

using namespace std::chrono_literals;

/// How a column's type bears on turning JSON into COPY's text.
enum class Reads { text, integer, number, jsonb, json };

Reads reads_of(std::string_view type) {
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
  PostgresWriter(Session& session, const Table& table)
      : session_(session), db_(session.db), table_(table), time_(table.time().value()) {
    for (const Row& row : db_.rows("SELECT name, type_id::regtype, relhasrules OR relrowsecurity FROM ebbkeep.columns "
                                   "JOIN pg_class c ON c.oid = relation WHERE relation = $1 AND writable",
                                   {table.relation.oid})) {
      columns_[row[0].text()] = reads_of(row[1].text());
      // COPY would pass over rules, and refuses row-level security.
      may_copy_ = !row[2].flag();
    }
  }

  std::int64_t write(JsonRows rows) override {
    if (const std::optional<CopyText> text = copy_text(rows); text && copy(rows.front(), *text)) return 0;
    std::string array = "[";
    for (const JsonRow& row : rows) array += json_of(row) + ',';
    array.back() = ']';
    return db_.value("SELECT queued FROM ebbkeep.write_many($1, $2)", {table_.declared.name, std::move(array)})
        .integer();
  }

 private:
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
      text.cover(*time, time_.kind == TimeKind::date ? 24h : 1s);
      if (time_.is_epoch()) return append_value(text.lines, field, columns_.at(field.name));
      text.lines += format_instant(*time);
      return true;
    }
    const auto time = read_iso_time(field.text);
    if (!time || (time->offset && time_.zone)) return false;
    if (time->offset && time_.kind == TimeKind::instant) {
      text.cover(time->wall - *time->offset, 1s);
    } else {
      // Only the server knows which clock this is.
      text.cover(time->wall, time_.kind == TimeKind::local && !time_.zone ? 1s : 40h);
    }
    text.lines += field.text;
    return true;
  }

  /// Whether any row between two times might have to be queued.
  bool might_queue(Instant oldest, Instant newest) {
    if (!table_.record.value().writes.deferred) return false;
    return db_
        .value(fmt::format("SELECT {0} < ebbkeep.write_cutoff($1) OR $2 AND EXISTS (SELECT FROM ebbkeep.queue "
                           "WHERE status IN (0, 2) AND tablename = $1 AND targetdate BETWEEN "
                           "timezone('UTC', {0}) - interval '1 day' AND timezone('UTC', {1}) + interval '1 day')",
                           db_.time_literal(oldest), db_.time_literal(newest)),
               {table_.declared.name, !table_.record.value().writes.conflict.empty()})
        .flag();
  }

  bool copy(const JsonRow& shape, const CopyText& text) {
    const bool dated = text.oldest <= text.newest;
    if (dated && (text.oldest < std::chrono::sys_days{2y / 1 / 1} || might_queue(text.oldest, text.newest)))
      return false;
    std::vector<std::string> columns(shape.fields.size());
    std::ranges::transform(shape.fields, columns.begin(), &Field::name);
    db_.run("SAVEPOINT copying");
    try {
      copy_in(db_, table_.relation.name, columns, text.lines);
    } catch (const DatabaseError& error) {
      if (error.ends_session()) throw;
      db_.run("ROLLBACK TO SAVEPOINT copying");
      return false;
    }
    if (dated) note_late_rows(session_, table_, text.oldest, text.newest);
    return true;
  }

  Session& session_;
  Connection& db_;
  const Table& table_;
  TimeColumn time_;
  std::map<std::string, Reads> columns_;
  bool may_copy_ = false;
};

}  // namespace

std::unique_ptr<RowWriter> row_writer(Session& session, const Table& table) {
  return std::make_unique<PostgresWriter>(session, table);
}

}  // namespace ebbkeep::postgres
