#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/endpoint.h"
#include "core/time/interval.h"
#include "core/time/time_column.h"

namespace ebbkeep {

struct RetentionRule {
  std::string where;
  std::optional<Interval> retention;  ///< Empty: forever.
  bool operator==(const RetentionRule&) const = default;
};

/// An entry of `delete_with`.
struct Dependent {
  std::string table;
  /// Its columns, each with the parent's column that it holds. Empty: its foreign keys say.
  std::vector<std::pair<std::string, std::string>> on;
  std::optional<std::string> parent;  ///< The dependent that `on` refers to. Empty: the declared table.
  std::optional<std::string> archive_to;
  bool operator==(const Dependent&) const = default;
};

/// Everything that decides which rows expire and where they go.
struct Expiry {
  TimeDeclaration time;
  /// No younger row expires: with `rules`, this is the shortest of their periods and `unmatched`. Empty: no row does.
  std::optional<Interval> retention;
  std::optional<std::string> keep_where;
  std::optional<std::string> archive_to;
  std::vector<RetentionRule> rules;
  std::optional<Interval> unmatched;  ///< With `rules`, the period of rows that match none. Empty: forever.
  std::optional<std::string> retention_from;
  std::vector<Dependent> delete_with;
  std::vector<std::string> unlink;  ///< `table.column`
  bool operator==(const Expiry&) const = default;

  /// Whether more than a row's time decides if, or how, it goes. A native job cannot follow such a policy.
  [[nodiscard]] bool needs_engine() const {
    return keep_where || archive_to || !rules.empty() || retention_from || !delete_with.empty() || !unlink.empty();
  }
  [[nodiscard]] bool archives_to_table() const;
  /// The value of the key `retention`.
  [[nodiscard]] const std::optional<Interval>& written_retention() const {
    return rules.empty() ? retention : unmatched;
  }
  /// Sets the rules, given that `retention` holds the value of that key.
  void set_rules(std::vector<RetentionRule> given);
};

/// Whether an `archive_to` is a `file://` or `s3://` URL.
bool is_file_archive(std::string_view archive_to);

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
  std::optional<Interval> partition_interval;
  std::optional<std::string> partition_by;
  std::int64_t partitions_ahead = 4;
  std::string pattern;        ///< The pattern that it takes its keys from, if any.
  bool of_aggregate = false;  ///< Stands for the `retention` of the aggregate of the same name.

  [[nodiscard]] bool wants_hypertable() const { return chunk_interval || compress_after; }
  [[nodiscard]] bool drops_partitions() const { return drop_partitions || partition_interval; }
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

  std::optional<std::string> zone;  ///< Whose days, weeks and months the buckets follow.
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
  Interval keep_history{.days = 400};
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
  Duration max_swap_wait = std::chrono::hours{1};  ///< How long an online copy waits for locks or old snapshots.
};

struct QueueSettings {
  std::string table = "ebbkeep.deferredwrites";
  std::optional<std::string> time_zone;
};

struct S3Settings {
  std::optional<std::string> region;
  std::optional<std::string> endpoint;
  std::optional<std::string> credentials_file;  ///< An absolute path.
};

/// One database's whole configuration. Immutable once loaded.
struct Config {
  Endpoint database;
  std::string table_prefix;
  bool subscribers_ready = false;  ///< Tables may be created although a publication would send them.
  DaemonSettings daemon;
  Limits limits;
  QueueSettings queue;
  S3Settings s3;
  /// By name. Tables with `enabled = false` are left out. Each aggregate that writes a `retention` has an entry too,
  /// marked `of_aggregate`, with the time column `bucket`.
  std::vector<TableDeclaration> tables;
  std::vector<std::string> disabled_tables;
  std::vector<TableDeclaration> patterns;        ///< Each has `*` in its name.
  std::vector<AggregateDeclaration> aggregates;  ///< Each after the aggregate it is built on.
  std::string origin;                            ///< `host:path` of the file.
  std::string options;  ///< What a suggested command needs to read the same file: nothing, or ` -c FILE`.
  std::chrono::steady_clock::time_point loaded_at;

  [[nodiscard]] const TableDeclaration* table(std::string_view name) const;
  [[nodiscard]] const AggregateDeclaration* aggregate(std::string_view name) const;
};

}  // namespace ebbkeep
