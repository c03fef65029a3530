#include "drivers/timescale/ddl.h"

#include <fmt/core.h>

#include "core/model/layout.h"
#include "core/model/quote.h"
#include "core/plan/planner.h"

namespace ebbkeep {
namespace {

std::string text(std::string_view value) {
  return quote_text(Dialect::postgres, value);
}

std::string regclass(const QualifiedName& name) {
  return text(quote_name(Dialect::postgres, name));
}

/// An interval as the table's policies take it: itself, or on integer time `length` in ticks.
std::string span(const TimeColumn& time, const Interval& interval, Duration length) {
  if (time.unit) return fmt::format("{}::bigint", ticks_in(length, *time.unit));
  return "INTERVAL " + text(to_string(interval));
}

std::string chunk_span(const Table& table) {
  const Duration length = nominal(table.declared.chunk_interval.value_or(default_chunk_interval));
  return span(table.time().value(), from_duration(length), length);
}

std::string set_clock(const TimeColumn& time, const QualifiedName& target) {
  return fmt::format("SELECT set_integer_now_func({}, 'ebbkeep.{}', replace_if_exists => true)", regclass(target),
                     clock_function(time));
}

}  // namespace

std::vector<std::string> hypertable_sql(const Table& table, const QualifiedName& target, bool migrate_data) {
  const TimeColumn time = table.time().value();
  std::vector<std::string> sql{fmt::format("SELECT create_hypertable({}, {}::name, chunk_time_interval => {}{})",
                                           regclass(target), text(time.name), chunk_span(table),
                                           migrate_data ? ", migrate_data => true" : "")};
  if (time.unit) sql.push_back(set_clock(time, target));
  return sql;
}

std::string layout_sql(const QualifiedName& table, const Layout& layout) {
  std::string options = "timescaledb.compress";
  if (layout.segmentby) options += ", timescaledb.compress_segmentby = " + text(format_columns(*layout.segmentby));
  if (layout.orderby) options += ", timescaledb.compress_orderby = " + text(format_order(*layout.orderby));
  return fmt::format("ALTER TABLE {} SET ({})", quote_name(Dialect::postgres, table), options);
}

std::string chunk_interval_sql(const Table& table) {
  return fmt::format("SELECT set_chunk_time_interval({}, {}, {})", regclass(table.relation.name), chunk_span(table),
                     text(table.declared.expiry.time.column));
}

std::vector<std::string> clock_sql(const Table& table) {
  if (!lacks_clock(table)) return {};
  return {set_clock(table.time().value(), table.relation.name)};
}

std::string job_sql(const Server& server, const Table& table, const Step& step) {
  const bool retention = step.kind != StepKind::compression_policy;
  const std::string_view policy = retention ? "retention" : "compression";
  const std::string name = regclass(table.relation.name);
  if (step.job == JobChange::remove) return fmt::format("SELECT remove_{}_policy({})", policy, name);

  const TimeColumn time = table.time().value();
  const Interval after = (retention ? table.declared.expiry.retention : table.declared.compress_after).value();
  // A month has no fixed length, and retention must never come early.
  const Duration length = retention ? longest(after) : nominal(after);
  const std::string_view key = retention ? "drop_after" : "compress_after";
  if (step.job == JobChange::add)
    return fmt::format("SELECT add_{}_policy({}, {} => {})", policy, name, key, span(time, after, length));
  const Hypertable& live = table.relation.hypertable.value();
  return alter_job_sql(server, (retention ? live.retention_job : live.compression_job).value().id,
                       fmt::format("config => config || jsonb_build_object('{}', {})", key,
                                   time.unit ? span(time, after, length) : text(to_string(after))));
}

// alter_job forgets a fixed schedule's zone unless it is given again, and no information view shows that zone.
std::string alter_job_sql(const Server& server, std::int64_t job, std::string_view arguments) {
  return fmt::format(
      "SELECT alter_job(id, {}, timezone => CASE WHEN fixed_schedule THEN timezone END)\n"
      "  FROM {}.bgw_job WHERE id = {}",
      arguments, server.timescale_version >= 22500 ? "_timescaledb_catalog" : "_timescaledb_config", job);
}

}  // namespace ebbkeep
