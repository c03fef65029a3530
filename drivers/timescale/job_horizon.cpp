#include "drivers/timescale/job_horizon.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/plan/mechanism.h"
#include "core/text/text.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

/// The starts of the oldest and the newest bucket that any aggregate holds, of those that a job has reached.
struct StoredBuckets {
  std::optional<Instant> oldest;
  std::optional<Instant> newest;

  void add(const std::optional<Instant>& first, const std::optional<Instant>& last) {
    if (first && (!oldest || first < oldest)) oldest = first;
    newest = std::max(newest, last);
  }
};

/// Times of chunks and buckets are as the column holds them, so a zoneless column's are read as if in UTC.
class JobHistory {
 public:
  JobHistory(const Session& session, const Server& server, const Table& table)
      : db_(session.db),
        server_(server),
        table_(table),
        live_(table.relation.hypertable.value()),
        job_(live_.retention_job.value()),
        time_(table.in_force.value_or(table.declared.expiry).time),
        setting_(job_setting(table)) {}

  /// Nothing when there is no sign that the job has dropped a chunk.
  [[nodiscard]] std::optional<Instant> horizon() const {
    if (!setting_ || (live_.chunk_ticks && !time_.unit)) return server_.now;
    const Instant reach = job_.by_creation ? server_.now : server_.now - *setting_;
    if (job_.running) return reach;
    const StoredBuckets buckets = stored_before(reach + slack());
    const std::optional<Instant> intact = first_intact_chunk(buckets.newest);
    const bool orphans_buckets = buckets.oldest && (!intact || buckets.oldest < intact);
    if (!orphans_buckets && (!job_.last_success || intact > reach + slack())) return std::nullopt;
    return intact ? std::min(reach, instant_of(*intact)) : reach;
  }

 private:
  [[nodiscard]] bool zoneless() const {
    const Column* const column = table_.relation.column(live_.time_column);
    return column != nullptr && TimeColumn{.kind = column->time_kind}.zoneless();
  }

  /// The job reads a zoneless column in its owner's zone.
  [[nodiscard]] Duration slack() const { return zoneless() ? std::chrono::days{1} : Duration{}; }

  [[nodiscard]] Instant instant_of(Instant point) const {
    return zoneless() && time_.zone ? instant_of_reading(*time_.zone, point) : point;
  }

  [[nodiscard]] std::string micros(const std::string& value) const {
    const std::string exact = live_.chunk_ticks
                                  ? fmt::format("{} * 1000000.0 / {}", value, ticks_per_second(time_.unit.value()))
                                  : fmt::format("extract(epoch FROM {}) * 1000000", value);
    return fmt::format("CASE WHEN {} IS NOT NULL THEN least(greatest({}, -6e16), 25e16)::bigint END", value, exact);
  }

  [[nodiscard]] StoredBuckets stored_before(Instant end) const {
    StoredBuckets found;
    const auto assume_any = [&] { found.add(Instant::min(), end); };
    const std::string bound =
        live_.chunk_ticks ? std::to_string(to_ticks(end, time_.unit.value())) : db_.time_literal(end);
    for (const Row& row : db_.rows(sql_file("timescale/job_aggregates.sql"), {job_.id})) {
      if (!row["readable"].flag()) {
        assume_any();
        continue;
      }
      const std::string column = db_.quote(row["column_name"].text());
      const Row range = db_.row(
          fmt::format("SELECT {} AS oldest, {} AS newest FROM {} WHERE {} < {}", micros("min(" + column + ")"),
                      micros("max(" + column + ")"),
                      db_.quote(QualifiedName{row["schema_name"].text(), row["table_name"].text()}), column, bound));
      found.add(range["oldest"].maybe_instant(), range["newest"].maybe_instant());
    }
    const QualifiedName& name = table_.relation.name;
    if (server_.format > 0 && !db_.rows(sql_file("timescale/job_rollups.sql"), {name.schema, name.name}).empty())
      assume_any();
    return found;
  }

  /// The start of the oldest chunk from which on no bucket can have lost rows. A late row can bring back a chunk that
  /// was dropped, so a chunk must either be older than the job's reach over it, or come after every bucket.
  [[nodiscard]] std::optional<Instant> first_intact_chunk(const std::optional<Instant>& newest_bucket) const {
    const std::string suffix = live_.chunk_ticks ? "_integer" : "";
    const std::string sql =
        replace_all(replace_all(sql_file("timescale/job_intact_chunk.sql"), ":start", micros("range_start" + suffix)),
                    ":reached", micros((job_.by_creation ? "range_start" : "range_end") + suffix));
    const Duration margin = nominal(setting_.value()) - slack();
    const Value newest = newest_bucket ? Value(newest_bucket->time_since_epoch().count()) : Value();
    return db_.value(sql, {job_.id, margin.count(), newest, server_.timescale_version < 21500}).maybe_instant();
  }

  Connection& db_;
  const Server& server_;
  const Table& table_;
  const Hypertable& live_;
  const NativeJob& job_;
  TimeDeclaration time_;
  std::optional<Interval> setting_;
};

}  // namespace

std::vector<std::string> job_horizon_sql(const Session& session, const Server& server, const Table& table) {
  const std::optional<Instant> horizon = JobHistory(session, server, table).horizon();
  if (!horizon) return {};
  return {advance_horizon_sql(session, table.relation.name, session.db.time_literal(*horizon))};
}

}  // namespace ebbkeep
