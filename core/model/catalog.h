#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/declaration.h"

// What was observed in a database. Plain values: drivers fill them in, and the planner reads them.
namespace ebbkeep {

/// A relation's name on the server. An empty schema means the search path, or on MySQL the current database.
struct QualifiedName {
  std::string schema;
  std::string name;

  auto operator<=>(const QualifiedName&) const = default;
};

/// The declared name of a table in another database of a MySQL server.
std::string name_in_database(std::string_view database, std::string_view table);
/// Where a declared name points, after the table prefix and MySQL's flattening of `a.b`.
QualifiedName locate(std::string_view declared, Dialect dialect, std::string_view prefix);
std::string to_string(const QualifiedName& name);

/// Something wrong, and what would put it right. Shown as `object: fact; remedy`.
struct Problem {
  std::string fact;
  std::string remedy;

  bool operator==(const Problem&) const = default;
};

std::string to_string(const Problem& problem);

enum class Timescale { absent, available, apache, full };

struct Server {
  Dialect dialect = Dialect::postgres;
  bool mariadb = false;
  bool citus = false;  ///< The database has the extension.
  bool galera = false;
  int version = 0;  ///< 150020 for PostgreSQL 15.20; 101119 for MariaDB 10.11.19.
  Timescale timescale = Timescale::absent;
  int timescale_version = 0;                 ///< 22803 for 2.28.3.
  std::optional<std::string> hidden_schema;  ///< The extension's schema, when the search path lacks it.
  bool scheduler_running = false;
  bool restoring = false;
  bool read_only = false;  ///< A standby, or a server that refuses writes.
  int format = 0;          ///< Version of ebbkeep's own tables; 0 before they exist.
  std::string user;        ///< As GRANT names it.
  std::string database;
  bool may_create_schema = true;
  bool has_lesser_functions = false;  ///< Some function belongs to a role that may have fewer rights than `user`.
  std::map<QualifiedName, Problem> unreadable;  ///< The relations whose reading would run such a function.
  std::string zone;
  Instant now;
  std::chrono::steady_clock::time_point seen_at;  ///< When this process read `now`.

  [[nodiscard]] bool has_hypertables() const { return timescale >= Timescale::apache; }
};

struct Column {
  std::string name;
  std::string type;  ///< As SQL writes it, with modifiers.
  TimeKind time_kind = TimeKind::none;
  bool not_null = false;
  bool has_default = false;             ///< Identity and auto-increment columns too.
  bool generated = false;               ///< Computed from other columns; cannot be written.
  bool referencing = false;             ///< Part of a foreign key. PostgreSQL only.
  bool counts_trailing_spaces = false;  ///< Its collation is NO PAD. MySQL only.

  [[nodiscard]] bool is_integer() const { return time_kind == TimeKind::integer; }
};

struct Index {
  std::string name;
  std::vector<std::string> columns;  ///< Key columns only; an expression or a prefix is an empty name.
  bool primary = false;
  bool unique = false;
  bool exclusion = false;
  bool constraint = false;  ///< Backs a table constraint of the same name.
  bool ordered = false;     ///< A valid, whole B-tree: good for ranges.
  bool arbiter = true;      ///< An upsert can name it, if it is unique.
  bool loose = false;       ///< A collation makes some different strings equal in it.
};

/// A TimescaleDB policy.
struct NativeJob {
  std::int64_t id = 0;
  std::string config;                 ///< JSON.
  std::optional<Interval> after;      ///< The age at which it drops or compresses, when an interval.
  std::optional<std::int64_t> ticks;  ///< The same, on integer time.
  bool by_creation = false;           ///< Counts from when a chunk was created, so it cannot be compared.
  bool paused = false;
  bool running = false;
  bool failing = false;  ///< Its last run failed, and not merely after doing its work.
  std::string error;
  Interval schedule;
  std::optional<Instant> next_start;
  std::optional<Instant> last_success;
};

/// The hypertable behind a table, or behind a continuous aggregate.
struct Hypertable {
  std::string time_column;
  std::optional<Duration> chunk_length;
  std::optional<std::int64_t> chunk_ticks;         ///< On integer time.
  std::optional<std::string> integer_now;          ///< The name of its clock function.
  std::optional<std::int64_t> oldest_chunk_ticks;  ///< Where the first chunk starts, on integer time.
  int dimensions = 1;
  std::optional<Layout> layout;  ///< Set when compression is enabled.
  std::optional<NativeJob> compression_job;
  std::optional<NativeJob> retention_job;
  std::optional<NativeJob> refresh_job;
};

enum class RelationKind {
  absent,
  table,
  partitioned,
  hypertable,
  view,
  materialized_view,
  continuous_aggregate,
  other
};

std::string_view to_string(RelationKind kind);

/// What ebbkeep's role may do with a relation.
struct Rights {
  bool schema = true;
  bool select = true;
  bool insert = true;
  bool update = true;
  bool remove = true;
  bool owner = true;
  bool sees_every_row = true;  ///< Under row-level security, as is the next.
  bool removes_every_row = true;
};

struct Relation {
  QualifiedName name;  ///< With its schema on PostgreSQL, unless absent.
  RelationKind kind = RelationKind::absent;
  std::uint32_t oid = 0;  ///< PostgreSQL only.
  std::vector<Column> columns;
  std::vector<Index> indexes;
  std::optional<Hypertable> hypertable;
  bool has_children = false;  ///< By inheritance or partitioning; chunks do not count.
  bool referenced = false;    ///< By a foreign key. PostgreSQL only.
  bool row_security = false;
  bool transactional = true;        ///< False for MySQL engines that cannot roll back.
  std::int64_t estimated_rows = 0;  ///< From statistics, without children or chunks.
  bool unlogged = false;
  bool distributed = false;  ///< Citus keeps its rows in shards.
  bool has_parent = false;
  std::vector<QualifiedName> ancestors;  ///< By inheritance or partitioning, nearest first.
  std::string owner;
  bool owner_logs_in = true;  ///< TimescaleDB's jobs connect as that role.
  Rights rights;
  std::vector<std::string> reading_operators;  ///< Those of its database whose functions may read tables.
  std::vector<Problem> obstacles;              ///< What the catalog holds against conversion, apart from keys.
  std::vector<Problem> incoming_keys;          ///< Obstacles too, unless the table is empty.

  [[nodiscard]] bool exists() const { return kind != RelationKind::absent; }
  /// It has children that are no partitions, so that its keys do not cover their rows.
  [[nodiscard]] bool inherited_from() const { return has_children && kind == RelationKind::table; }
  [[nodiscard]] const Column* column(std::string_view column_name) const;
  /// As the dialect would find it: MySQL ignores case.
  [[nodiscard]] const Column* column(std::string_view column_name, Dialect dialect) const;
  [[nodiscard]] const Index* primary_key() const;
  /// An ordered index that starts with the column.
  [[nodiscard]] const Index* index_on(std::string_view column_name) const;
};

/// A table's row in `ebbkeep.tables`: the declaration last applied, apart from what expires.
struct Record {
  std::string name;
  TimeDeclaration time;
  WriteRule writes;
  bool owns_compression_job = false;
  bool owns_retention_job = false;
  bool converting = false;  ///< An online conversion is under way: purge and drain pause.
  std::string author;       ///< Fingerprint of the declaration that last changed anything.
  std::string origin;
  std::vector<std::string> former_authors;
  Instant applied_at;
};

/// A declared table with all that was observed about it.
struct Table {
  TableDeclaration declared;
  Relation relation;
  std::optional<Relation> archive;
  std::optional<Record> record;
  std::optional<Expiry> in_force;   ///< Its row in `ebbkeep.retention`.
  std::optional<Expiry> inherited;  ///< Without one, that of its nearest ancestor.

  /// Empty when the column is missing or its type does not fit the declaration.
  [[nodiscard]] std::optional<TimeColumn> time() const;
};

struct Catalog {
  Server server;
  std::vector<Table> tables;  ///< By declared name.

  [[nodiscard]] const Table* table(std::string_view name) const;
};

}  // namespace ebbkeep
