#include "drivers/aggregates/dialect.h"

#include <fmt/core.h>

#include "core/plan/authorship.h"
#include "core/text/append.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/aggregates/statements.h"

namespace ebbkeep::mysql {
namespace {

/// A server can insist on a primary key, and replicas delete slowly without one.
std::string hidden_key() {
  return fmt::format("`{}` BIGINT NOT NULL AUTO_INCREMENT /*!80023 INVISIBLE */ /*M! INVISIBLE */ PRIMARY KEY",
                     hidden_key_name);
}

/// InnoDB reads a range of its primary key in half the time that it takes to fetch the same rows through an index on
/// time. Gives such a range, when the rows wanted are numbered closely enough.
std::optional<std::string> key_range(const Session& session, const Relation& source, const TimeColumn& time,
                                     const std::string& wanted) {
  const Index* const key = source.primary_key();
  if (key == nullptr || key->columns.size() != 1 || source.index_on(time.name) == nullptr) return std::nullopt;
  const Column* const number = source.column(key->columns.front());
  if (number == nullptr || !number->is_integer() || number->name == time.name) return std::nullopt;
  const std::string id = session.db.quote(number->name);
  const std::vector<Row> ends =
      session.db.rows(fmt::format("SELECT MIN({0}) AS first_key, MAX({0}) AS last_key FROM {1} WHERE {2} HAVING "
                                  "MAX({0}) * 1.0 - MIN({0}) < 2 * COUNT(*)",
                                  id, session.db.quote(source.name), wanted));
  if (ends.empty()) return std::nullopt;
  return fmt::format("{} BETWEEN {} AND {}", id, ends[0]["first_key"].text(), ends[0]["last_key"].text());
}

class MysqlAggregates final : public AggregateDialect {
 public:
  [[nodiscard]] std::string bucket_type(const TimeColumn& time, const Interval& width) const override {
    if (time.is_epoch()) return "bigint";
    if (time.whole_days()) return "date";
    return fmt::format("{}{}", time.kind == TimeKind::local ? "DATETIME" : "TIMESTAMP",
                       width.micros % 1'000'000 == 0 ? "" : "(6)");
  }

  /// The least TIMESTAMP is one second after 1970 began.
  [[nodiscard]] Instant earliest_start(const TimeColumn& time) const override {
    return time.is_instant() ? Instant{std::chrono::seconds{1}} : earliest_bucket;
  }

  [[nodiscard]] std::string fixed_bucket(const ColumnClock& clock, Instant origin, Duration width) const override {
    const bool whole_seconds = width % std::chrono::seconds{1} == Duration{};
    return fmt::format("TIMESTAMP '{0}' + INTERVAL TIMESTAMPDIFF({3}, TIMESTAMP '{0}', {1}) DIV {2} * {2} {3}",
                       format_wall_time(origin), clock.column(),
                       whole_seconds ? width / std::chrono::seconds{1} : width.count(),
                       whole_seconds ? "SECOND" : "MICROSECOND");
  }

  [[nodiscard]] std::string cast_epoch(const std::string& bucket, const std::string& /*type*/) const override {
    return bucket;
  }

  [[nodiscard]] std::string scan(const Session& session, const Relation& source, const TimeColumn& time,
                                 const std::string& condition) const override {
    const std::string table = session.db.quote(source.name);
    const std::optional<std::string> keys = key_range(session, source, time, condition);
    return keys ? fmt::format("{} FORCE INDEX (PRIMARY) WHERE {} AND {}", table, *keys, condition)
                : fmt::format("{} WHERE {}", table, condition);
  }

  [[nodiscard]] std::string checksum(const std::vector<std::string>& columns) const override {
    std::vector<std::string> values;
    values.reserve(columns.size());
    for (const std::string& column : columns)
      values.push_back(fmt::format("IFNULL(HEX(CAST({} AS BINARY)), 'N'), ','", quote_name(Dialect::mysql, column)));
    return fmt::format("SUM(CAST(CONV(LEFT(SHA2(CONCAT({}), 224), 15), 16, 10) AS UNSIGNED))", join(values));
  }

  [[nodiscard]] std::string single_precision(const std::string& number) const override {
    return fmt::format("CAST({} AS FLOAT)", number);
  }

  /// Tables have no owner here, and a missing grant shows when the table is created.
  void ask_rights(Session& /*session*/, const Server& /*server*/, Questions& /*questions*/,
                  PlanEntry& /*entry*/) const override {}

  void answer_strictly(Session& session, Questions& questions) const override {
    session.db.run("SET @ebbkeep_mode = @@sql_mode, sql_mode = CONCAT(@@sql_mode, ',ONLY_FULL_GROUP_BY')");
    questions.answer(session);
    session.db.run("SET sql_mode = @ebbkeep_mode");
  }

  /// DDL commits at once, so the new table is built under another name. Whatever can fail then does so before the old
  /// table goes, and the table never exists without its record.
  [[nodiscard]] std::vector<std::string> build_sql(Session& session, const PlanEntry& entry,
                                                   const std::vector<std::string>& drops,
                                                   const std::string& record) const override {
    const Aggregate& aggregate = entry.aggregate;
    const AggregateDefinition& definition = aggregate.declared.definition.value();
    const ColumnClock clock(session, entry.facts.time.value());
    const std::string scratch = session.own("new_" + fingerprint(aggregate.relation.name.name));
    std::vector<std::string> sql{
        "DROP TABLE IF EXISTS " + scratch,
        fmt::format(
            "CREATE TABLE {} ({}, `bucket` {} NULL, KEY (`bucket`)) ENGINE = InnoDB\n  {}", scratch, hidden_key(),
            bucket_type(clock.time(), definition.bucket),
            empty_rollup_query(session, definition, clock, session.db.quote(aggregate.declared_source.relation.name)))};
    append(sql, drops);
    append(sql, {record, fmt::format("RENAME TABLE {} TO {}", scratch, session.db.quote(aggregate.relation.name))});
    return sql;
  }

  ColumnTypes result_types(Session& session, const Aggregate& /*rollup*/, const std::string& query) const override {
    session.db.run(
        fmt::format("DROP TEMPORARY TABLE IF EXISTS ebbkeep_types; CREATE TEMPORARY TABLE ebbkeep_types ({}) {}",
                    hidden_key(), query));
    ColumnTypes types;
    for (const Row& row : session.db.rows("SHOW COLUMNS FROM ebbkeep_types"))
      types[row["Field"].text()] = row["Type"].text();
    types.erase("bucket");
    return types;
  }

  Value collation(Session& session, const Relation& table, const std::string& column) const override {
    return session.db.value(
        "SELECT COLLATION_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() "
        "AND TABLE_NAME = $1 AND COLUMN_NAME = $2",
        {table.name.name, column});
  }

  bool pinned_by_view(Session& /*session*/, const Relation& /*table*/, const std::string& /*column*/) const override {
    return false;
  }
};

}  // namespace

const AggregateDialect& aggregate_dialect() {
  static const MysqlAggregates dialect;
  return dialect;
}

}  // namespace ebbkeep::mysql
