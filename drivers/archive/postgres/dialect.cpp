#include "drivers/archive/dialect.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/db/postgres/copy.h"
#include "drivers/db/session.h"
#include "drivers/db/stream.h"
#include "drivers/retention/dialect.h"

namespace ebbkeep::archive::postgres {
namespace {

bool is_special_in_copy(char c) {
  return c == '\\' || c == '\t' || c == '\n' || c == '\r';
}

void append_escaped(std::string& text, std::string_view value) {
  unsigned char special = 0;
  for (const char c : value) special |= static_cast<unsigned char>(is_special_in_copy(c));
  if (special == 0) {
    text += value;
    return;
  }
  for (const char c : value) {
    if (is_special_in_copy(c)) text += '\\';
    text += c == '\t' ? 't' : c == '\n' ? 'n' : c == '\r' ? 'r' : c;
  }
}

/// SQL for a value that is equal only for the very same values: text, or binary where the text depends on settings.
std::string exact_form(const Column& column) {
  const std::string name = quote_name(Dialect::postgres, column.name);
  const std::string& type = column.type;
  if (column.time_kind == TimeKind::instant) return "timestamptz_send(" + name + ")";
  if (column.time_kind == TimeKind::local) return "timestamp_send(" + name + ")";
  if (column.time_kind == TimeKind::date) return "date_send(" + name + ")";
  if (type == "real" || type == "double precision") return "float8send(" + name + ")";
  if (type.starts_with("interval") && !type.ends_with("[]")) return "interval_send(" + name + ")";
  if (type == "money") return "cash_send(" + name + ")";
  if (type == "money[]") return "array_send(" + name + ")";
  return type == "bytea" ? name : name + R"(::text COLLATE "C")";
}

/// A row's binary form holds the ids of its types, which differ between the nodes of Citus. A type's own hash would
/// take some different values for equal.
std::string hash_on_any_node(const Relation& table) {
  std::vector<std::string> values;
  values.reserve(table.columns.size());
  for (const Column& column : table.columns) values.push_back(exact_form(column));
  return fmt::format("hash_record_extended(ROW({}), 0)", join(values));
}

class CopyLoader final : public Loader {
 public:
  CopyLoader(QualifiedName table, std::vector<LoadedColumn> columns, std::string money_point)
      : table_(std::move(table)), columns_(std::move(columns)), money_point_(std::move(money_point)) {}

  void append(std::string& text, Record row) const override {
    for (const LoadedColumn& column : columns_) {
      const std::optional<std::string_view>& value = row[column.position];
      if (!value) {
        text += "\\N";
      } else if (column.target_type == std::string_view("money")) {
        append_escaped(text, replace_all(*value, ".", money_point_));
      } else {
        append_escaped(text, *value);
      }
      text += '\t';
    }
    text.back() = '\n';
  }

  void load(Session& session, const std::string& text) const override {
    std::vector<std::string> names;
    names.reserve(columns_.size());
    for (const LoadedColumn& column : columns_) names.push_back(column.archived.name);
    ebbkeep::postgres::copy_in(session.db, table_, names, text);
  }

 private:
  QualifiedName table_;
  std::vector<LoadedColumn> columns_;
  std::string money_point_;  ///< The decimal point of the server's lc_monetary, in which a dot may group thousands.
};

class PostgresArchive final : public ArchiveDialect {
 public:
  void use_archive_formats(Connection& db) const override {
    db.run(
        "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL bytea_output = hex; "
        "SET LOCAL array_nulls = on; SET LOCAL xmloption = content");
  }

  std::vector<ArchivedColumn> archived_columns(Connection& /*db*/, const Relation& table) const override {
    std::vector<ArchivedColumn> columns;
    columns.reserve(table.columns.size());
    for (const Column& column : table.columns) columns.push_back({column.name, column.type});
    return columns;
  }

  void export_rows(Connection& db, const std::vector<ArchivedColumn>& columns, const ExportQuery& query,
                   const RecordReader& reader) const override {
    std::vector<std::string> values;
    values.reserve(columns.size());
    // The text of money depends on a locale.
    for (const ArchivedColumn& column : columns)
      values.push_back(db.quote(column.name) + (column.type == "money" ? "::numeric" : ""));
    stream_rows(db, fmt::format("SELECT {}, {} FROM {}{}", join(values), query.extra, query.rows, query.order), reader);
  }

  // A row's binary form does not depend on settings, as its text does.
  [[nodiscard]] std::string version(const Relation& table, bool heap) const override {
    if (heap) return "hashtidextended(ctid, xmin::text::bigint)";
    if (table.distributed) return hash_on_any_node(table);
    std::vector<std::string> names;
    names.reserve(table.columns.size());
    for (const Column& column : table.columns) names.push_back(column.name);
    return fmt::format("('x' || encode(sha256(record_send(ROW({}))), 'hex'))::bit(64)::bigint",
                       quote_names(Dialect::postgres, names));
  }

  [[nodiscard]] bool drops_in_transaction() const override { return true; }

  std::optional<Checksum> checksum(Connection& db, const std::string& query) const override {
    db.run("DECLARE ebbkeep_versions NO SCROLL CURSOR FOR " + query);
    Checksum total;
    for (std::vector<Row> rows; !(rows = db.rows("FETCH 50000 FROM ebbkeep_versions")).empty();) {
      for (const Row& row : rows) total.add(row.front().text());
      if (retention::postgres::row_access().is_waited_for(db)) return std::nullopt;
    }
    db.run("CLOSE ebbkeep_versions");
    return total;
  }

  void prefer_lookups(Connection& db) const override { db.run("SET LOCAL random_page_cost = 0.1"); }

  void commit_durably(Connection& db) const override {
    db.run("SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'");
  }

  [[nodiscard]] std::string_view connection_id() const override { return "pg_backend_pid()"; }
  [[nodiscard]] std::string_view connection_ids() const override { return "SELECT pid FROM pg_stat_activity"; }

  std::optional<std::string> usable_type(Connection& db, const ArchivedColumn& column) const override {
    const ReadScope scope(db);
    return db.value("SELECT to_regtype($1)", {column.type}).null() ? std::nullopt : std::optional(column.type);
  }

  [[nodiscard]] std::string_view catch_all_type(const std::vector<std::string>& /*types*/) const override {
    return "text";
  }

  // The bits of tgtype are those of FOR EACH ROW, BEFORE and INSERT.
  bool may_discard_rows(Connection& db, const Relation& table) const override {
    return db
        .value(
            "SELECT EXISTS (SELECT FROM pg_trigger WHERE tgtype & 7 = 7 AND tgname <> 'ts_insert_blocker' AND "
            "(tgrelid = $1::oid OR tgrelid IN (SELECT relid FROM pg_partition_tree($1::oid))))",
            {table.oid})
        .flag();
  }

  [[nodiscard]] std::string_view table_options() const override { return ""; }

  void share(Connection& db, const QualifiedName& table, const QualifiedName& source) const override {
    for (const Row& row : db.rows(sql_file("archive/postgres/share.sql"), {db.quote(table), db.quote(source)}))
      db.run(row["statement"].text());
  }

  std::unique_ptr<Loader> loader(Connection& db, const QualifiedName& table,
                                 std::vector<LoadedColumn> columns) const override {
    const Value point = db.value("SELECT substring(0.5::numeric::money::text FROM '0([^0-9])5')");
    return std::make_unique<CopyLoader>(table, std::move(columns), point.maybe_text().value_or("."));
  }
};

}  // namespace

const ArchiveDialect& archive_dialect() {
  static const PostgresArchive dialect;
  return dialect;
}

}  // namespace ebbkeep::archive::postgres
