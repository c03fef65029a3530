#pragma once

#include <map>
#include <optional>
#include <string>

#include "drivers/queue/row_writer.h"

namespace ebbkeep::mysql {

/// Turns JSON rows into statements on one table. MySQL's own JSON functions would round long numbers, and differ from
/// MariaDB's, so `write` and the drain both do it here. A row that cannot be read throws Fault::bad_row.
class RowSql {
 public:
  /// A time without an offset is read in `zone` where the column holds instants; else in the server's own zone.
  RowSql(Session& session, const Table& table, std::optional<std::string> zone);

  /// Inside a transaction: inserts or upserts the rows as if one by one, and notes their buckets as late.
  void write(JsonRows rows);

  /// The instant in a row's time column; empty when it is omitted or null.
  std::optional<Instant> moment(const JsonRow& row);
  /// The value that a field gives its column, as SQL.
  std::string literal(const Field& field);
  /// SQL that is true for the stored row with the same key; empty when the row lacks part of its key.
  std::optional<std::string> key_sql(const JsonRow& row);
  /// The row with its instants spelled so that no zone can change them.
  JsonRow portable(JsonRow row);
  /// What the clocks of a zone, or of the server, show at an instant.
  Instant wall_time(Instant instant, const std::optional<std::string>& zone);

 private:
  [[nodiscard]] const Column& column(const Field& field) const;
  [[nodiscard]] bool updates(const Field& field) const;
  [[nodiscard]] bool upserts_in_bulk(const JsonRow& shape) const;
  [[nodiscard]] std::optional<std::string> zone_of(const Column& of) const;
  Instant stored_time(const Field& field);
  Instant instant_of(Instant wall, const std::optional<std::string>& zone);
  Duration server_offset(Instant instant);
  std::string insert_sql(JsonRows rows);
  void write_alone(const JsonRow& row);
  void note_late(JsonRows rows);

  Session& session_;
  Connection& db_;
  const Table& table_;
  const WriteRule& rule_;
  TimeColumn time_;
  std::optional<std::string> zone_;
  bool feeds_;
  std::map<Instant, Duration> server_offsets_;
};

}  // namespace ebbkeep::mysql
