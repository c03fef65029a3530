#pragma once

#include <optional>
#include <string>

#include "drivers/queue/mysql/session_zone.h"
#include "drivers/queue/queued_table.h"
#include "drivers/queue/row_writer.h"

namespace ebbkeep::mysql {

/// Reads the `id` and `data` of a row of the queue. Throws std::invalid_argument when it is no JSON object.
JsonRow read_queued_row(const Queue& queue, const Row& stored);

/// Turns JSON rows into statements on one table. MySQL's own JSON functions would round long numbers, and differ from
/// MariaDB's, so `write` and the drain both do it here. A row that cannot be read throws Fault::bad_row.
class RowSql {
 public:
  /// Rows are written as by a session in `zone`, or else in the server's own zone.
  RowSql(Session& session, const QueuedTable& queued, std::optional<std::string> zone);

  /// Inside a transaction: inserts or upserts the rows as if one by one, and notes their buckets as late.
  void write(JsonRows rows);

  /// The instant in a row's time column; empty when it is omitted or null.
  std::optional<Instant> moment(const JsonRow& row);
  /// The same, and empty too when it cannot be read.
  std::optional<Instant> readable_moment(const JsonRow& row);
  /// The values of `targetdate` under which a row for the same time may have been queued; first the one in UTC.
  std::vector<std::string> marks(const JsonRow& row);
  /// SQL that is true for the stored row with the same key; empty when the row lacks part of its key.
  std::optional<std::string> key_sql(const JsonRow& row);
  /// The row with its instants spelled so that no zone can change them.
  JsonRow portable(JsonRow row);

 private:
  [[nodiscard]] const Column& column(const Field& field) const;
  [[nodiscard]] bool updates(const Field& field) const;
  [[nodiscard]] bool upserts_in_bulk(const JsonRow& shape) const;
  [[nodiscard]] std::optional<std::string> zone_of(const Column& of) const;
  Instant stored_time(const Field& field);
  Instant instant_of(Instant wall, const std::optional<std::string>& zone);
  Instant wall_time(Instant instant, const std::optional<std::string>& zone);
  std::string literal(const Field& field);
  std::optional<Duration> needed_offset(const JsonRow& row);
  [[nodiscard]] std::vector<std::string> omitted_updates(const JsonRow& row) const;
  std::string insert_sql(JsonRows rows);
  void write_alone(const JsonRow& row);
  void write_in_zone(JsonRows rows);
  [[nodiscard]] DatabaseError signalled(const DatabaseError& error) const;
  std::vector<JsonRow> replaced_times(JsonRows rows);
  void note_late(JsonRows rows);

  Session& session_;
  Connection& db_;
  const Table& table_;
  const WriteRule& rule_;
  TimeColumn time_;
  std::optional<std::string> zone_;
  bool feeds_;
  SessionZone session_zone_;
  std::optional<std::string> counter_;  ///< The AUTO_INCREMENT column.
};

}  // namespace ebbkeep::mysql
