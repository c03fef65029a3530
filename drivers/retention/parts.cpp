#include "drivers/retention/parts.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "drivers/retention/claims.h"

namespace ebbkeep::retention {
namespace {

/// A row of parts.sql.
struct Listed {
  Part part;
  std::uint32_t parent = 0;
  std::string lower;
  bool visible = false;
  bool watched = false;  ///< Statements on it set off triggers, rules or policies.
  bool owned = false;
  std::int64_t columns = 0;
  bool claimed = false;  ///< By another declaration, or as the archive.
};

/// Wide enough for the ends of any range, which need not fit the column.
std::string range_type(const TimeColumn& time) {
  if (time.is_epoch()) return "numeric";
  return time.kind == TimeKind::instant ? "timestamptz" : "timestamp";
}

std::string chunks_sql(const TimeColumn& time) {
  const auto end = [&](std::string_view column) {
    if (time.is_epoch()) return fmt::format("v.{}_integer", column);
    return fmt::format("(v.{}{})", column, time.kind == TimeKind::instant ? "" : " AT TIME ZONE 'UTC'");
  };
  return fmt::format(fmt::runtime(sql_file("retention/sql/chunks.sql")), fmt::arg("type", range_type(time)),
                     fmt::arg("lower", end("range_start")), fmt::arg("upper", end("range_end")));
}

Listed decode(const Row& row, const TimeColumn& time) {
  const auto end = [&](const Value& literal) {
    if (literal.null()) return std::string();
    // A bare number keeps the comparison in the column's own type, where its index serves.
    return time.is_epoch() ? literal.text().substr(1, literal.text().size() - 2)
                           : literal.text() + "::" + range_type(time);
  };
  const std::string& kind = row[4].text();
  return {.part = {.oid = static_cast<std::uint32_t>(row[0].integer()),
                   .name = {row[2].text(), row[3].text()},
                   .holds_rows = kind != "p",
                   .heap = kind == "r" && !row[6].flag(),
                   .compressed = row[6].flag(),
                   .time_index = row[11].flag() && !row[6].flag(),
                   .has_triggers = row[12].flag() || row[13].flag(),
                   .wholly_expired = row[7].flag(),
                   .spans_zero = row[10].flag(),
                   .referenced = row[15].flag(),
                   .upper = end(row[9]),
                   .large_estimate = row[17].maybe_integer()},
          .parent = static_cast<std::uint32_t>(row[1].integer()),
          .lower = end(row[8]),
          .visible = row[5].flag(),
          .watched = row[13].flag(),
          .owned = row[14].flag(),
          .columns = row[16].integer()};
}

std::vector<Listed> read_parts(Session& session, const Table& table, const ExpirySql& terms, std::uint32_t only) {
  const std::string parts = has_chunks(table) ? chunks_sql(terms.time)
                                              : fmt::format(fmt::runtime(sql_file("retention/sql/partitions.sql")),
                                                            fmt::arg("type", range_type(terms.time)));
  const std::string sql = fmt::format(
      fmt::runtime(sql_file("retention/sql/parts.sql")), fmt::arg("parts", parts), fmt::arg("bound", terms.bound),
      fmt::arg("spans_zero", terms.time.is_epoch() ? "(p.lower > 0) IS NOT TRUE" : "false"));
  // Bounds pass through text, and other styles write zones ambiguously.
  session.db.run("SET LOCAL DateStyle = ISO");
  std::vector<Listed> listed;
  for (const Row& row : session.db.rows(sql, {table.relation.oid, terms.time.name, only})) {
    listed.push_back(decode(row, terms.time));
  }
  return listed;
}

/// Sets `from` and `filter`. A part is addressed directly unless that would pass by something on the declared table,
/// or meet something that the declared table's users do not.
void address(const Session& session, const Table& table, const ExpirySql& terms, const Listed& root, Listed& listed) {
  Part& part = listed.part;
  const std::string alias = " AS " + session.db.quote(table.relation.name.name);
  if (part.oid == root.part.oid || (!root.watched && !listed.watched && listed.owned && !part.compressed)) {
    part.from = "ONLY " + session.db.quote(part.name) + alias;
    return;
  }
  part.from = session.db.quote(root.part.name) + alias;
  part.has_triggers = part.has_triggers || root.part.has_triggers;
  // TimescaleDB misapplies conditions on system columns to compressed rows.
  if (has_chunks(table)) part.heap = false;
  part.filter = all_of({listed.lower.empty() ? "" : terms.column + " >= " + listed.lower,
                        part.wholly_expired ? terms.column + " < " + part.upper : "",
                        has_chunks(table) ? "" : fmt::format("tableoid = {}", part.oid)});
}

/// Relates each part to its ancestors, which come before it.
void relate(std::vector<Listed>& listed, const Table& table, const std::optional<Claims>& claims) {
  std::map<std::uint32_t, Listed*> by_oid;
  for (Listed& each : listed) {
    by_oid.emplace(each.part.oid, &each);
    if (each.parent == 0) continue;
    const Listed& parent = *by_oid.at(each.parent);
    each.part.parent = parent.part.name;
    each.part.referenced = each.part.referenced || parent.part.referenced;
    each.part.extra_columns = each.columns > listed.front().columns;
    each.part.droppable = each.part.wholly_expired && !parent.part.wholly_expired;
    each.claimed = parent.claimed || (table.archive && table.archive->oid == each.part.oid) ||
                   (claims && claims->on(each.part.name, each.visible));
    for (Listed* above = &each; each.claimed && above->parent != 0; above = by_oid.at(above->parent)) {
      above->part.droppable = false;
    }
  }
}

}  // namespace

bool has_chunks(const Table& table) {
  return table.relation.hypertable.has_value();
}

std::vector<Part> list_parts(Session& session, const Server& server, const Table& table, const ExpirySql& terms,
                             std::uint32_t only) {
  const Relation& relation = table.relation;
  if (!session.postgres()) {
    return {{.name = relation.name,
             .from = session.db.quote(relation.name),
             .time_index = relation.index_on(terms.time.name) != nullptr}};
  }
  std::vector<Listed> listed = read_parts(session, table, terms, only);
  relate(
      listed, table,
      listed.size() > 1 && !has_chunks(table) ? std::optional<Claims>(std::in_place, session, server) : std::nullopt);
  std::vector<Part> parts;
  for (Listed& each : listed) {
    const bool repeated = std::ranges::count(parts, each.part.oid, &Part::oid) > 0;  // By multiple inheritance.
    if (each.claimed || repeated || (has_chunks(table) && each.parent == 0)) continue;
    // TimescaleDB drops no chunk of a hypertable that a foreign key refers to, even an empty one.
    if (has_chunks(table) && each.part.referenced) each.part.droppable = false;
    address(session, table, terms, listed.front(), each);
    if (only == 0 || each.part.oid == only) parts.push_back(each.part);
  }
  return parts;
}

}  // namespace ebbkeep::retention
