#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/endpoint.h"
#include "core/time/interval.h"

namespace ebbkeep {

enum class TimeUnit { s, ms, us, ns };

std::string_view to_string(TimeUnit unit);
std::optional<TimeUnit> parse_time_unit(std::string_view text);
std::int64_t ticks_per_second(TimeUnit unit);
/// A duration in an epoch column's unit, rounded up; and back.
std::int64_t ticks_in(Duration duration, TimeUnit unit);
Interval from_ticks(std::int64_t ticks, TimeUnit unit);

/// The column that dates a row, and how to read it.
struct TimeDeclaration {
  std::string column;
  std::optional<TimeUnit> unit;
  std::optional<std::string> zone;

  bool operator==(const TimeDeclaration&) const = default;
};

/// Everything that decides which rows expire and where they go.
struct Expiry {
  TimeDeclaration time;
  std::optional<Interval> retention;  ///< Empty: nothing expires.
  std::optional<std::string> keep_where;
  std::optional<std::string> archive_to;

  bool operator==(const Expiry&) const = default;
};

struct WriteRule {
  bool deferred = false;
  std::vector<std::string> conflict;
  std::optional<std::vector<std::string>> conflict_update;  ///< Empty: the row's columns outside `conflict`.

  bool operator==(const WriteRule&) const = default;
};

struct OrderColumn {
  std::string name;
  bool descending = false;
  bool nulls_first = false;  ///< Resolved: true by default when descending.

  bool operator==(const OrderColumn&) const = default;
};

/// A compression layout. A part that is not set is left to the server.
struct Layout {
  std::optional<std::vector<std::string>> segmentby;
  std::optional<std::vector<OrderColumn>> orderby;

  bool operator==(const Layout&) const = default;
};

struct TableDeclaration {
  std::string name;
  Expiry expiry;
  bool says_forever = false;  ///< `retention = "forever"` was written, rather than omitted.
  std::optional<Interval> chunk_interval;
  std::optional<Interval> compress_after;
  bool says_never = false;  ///< `compress_after = "never"` was written, rather than omitted.
  Layout layout;
  WriteRule writes;
  std::int64_t batch = 5000;
  std::int64_t max_batches = 200;
  bool drop_partitions = false;
  bool of_aggregate = false;  ///< Stands for the `retention` of the aggregate of the same name.

  [[nodiscard]] bool wants_hypertable() const { return chunk_interval || compress_after; }
};

struct AggregateColumn {
  std::string name;
  std::string expression;

  bool operator==(const AggregateColumn&) const = default;
};

struct AggregateDefinition {
  std::string source;
  Interval bucket;
  std::vector<std::string> group_by;
  std::vector<AggregateColumn> columns;  ///< In the order written.

  bool operator==(const AggregateDefinition&) const = default;
};

struct AggregateDeclaration {
  std::string name;
  std::optional<Interval> start_offset;
  std::optional<Interval> end_offset;
  std::optional<Interval> schedule_interval;
  std::optional<Interval> retention;
  std::optional<AggregateDefinition> definition;  ///< Empty: refresh what exists.
};

enum class Repair { off, safe, all };

struct DaemonSettings {
  std::optional<std::string> listen = "127.0.0.1:19841";  ///< Empty: no metrics.
  Duration retention_every = std::chrono::minutes{5};
  Duration drain_every = std::chrono::minutes{5};
  Duration drift_every = std::chrono::minutes{5};
  Duration sample_every = std::chrono::seconds{15};
  Repair repair = Repair::safe;
  int workers = 2;
};

/// A daily stretch of the host's local time, which may cross midnight.
struct DailyWindow {
  std::chrono::minutes opens{};
  std::chrono::minutes closes{};

  [[nodiscard]] bool contains(std::chrono::minutes time_of_day) const;
};

struct Limits {
  Duration lock_timeout = std::chrono::milliseconds{500};
  Duration max_replica_lag = std::chrono::seconds{30};
  std::vector<std::string> replicas;  ///< Application names on PostgreSQL; URLs, which may hold passwords, on MySQL.
  std::optional<std::int64_t> max_rows_per_second;
  std::optional<DailyWindow> window;
};

struct QueueSettings {
  std::string table = "ebbkeep.deferredwrites";
  std::optional<std::string> time_zone;
};

/// One database's whole configuration. Immutable once loaded.
struct Config {
  Endpoint database;
  std::string table_prefix;
  DaemonSettings daemon;
  Limits limits;
  QueueSettings queue;
  /// By name. Tables with `enabled = false` are left out. Each aggregate that writes a `retention` has an entry too,
  /// marked `of_aggregate`, with the time column `bucket`.
  std::vector<TableDeclaration> tables;
  std::vector<std::string> disabled_tables;
  std::vector<AggregateDeclaration> aggregates;  ///< Each after the aggregate it is built on.
  std::string origin;                            ///< `host:path` of the file.
  std::string options;  ///< What a suggested command needs to read the same file: nothing, or ` -c FILE`.
  std::chrono::steady_clock::time_point loaded_at;

  [[nodiscard]] const TableDeclaration* table(std::string_view name) const;
  [[nodiscard]] const AggregateDeclaration* aggregate(std::string_view name) const;
};

}  // namespace ebbkeep
