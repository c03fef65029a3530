#include <algorithm>

#include <fmt/core.h>

#include "core/model/quote.h"
#include "core/model/type_fit.h"
#include "core/plan/planner.h"
#include "core/text/append.h"
#include "core/text/text.h"

namespace ebbkeep {
namespace {

using Problems = std::vector<Problem>;

void require_rights(const Relation& relation, const Server& server,
                    std::initializer_list<std::pair<const char*, bool>> lacking, Problems& problems) {
  std::vector<std::string> names;
  for (const auto& [name, missing] : lacking) {
    if (missing) names.emplace_back(name);
  }
  if (!relation.rights.schema) {
    problems.push_back(
        {fmt::format("{} may not use schema {}", server.user, relation.name.schema),
         fmt::format("GRANT USAGE ON SCHEMA {} TO {}", quote_name(server.dialect, relation.name.schema), server.user)});
  }
  if (names.empty()) return;
  problems.push_back(
      {fmt::format("{} lacks {} on {}", server.user, join(names), to_string(relation.name)),
       fmt::format("GRANT {} ON {} TO {}", join(names), quote_name(server.dialect, relation.name), server.user)});
}

std::optional<Problem> time_defect(const Table& table) {
  const TimeDeclaration& time = table.declared.expiry.time;
  const Column* column = table.relation.column(time.column);
  if (column == nullptr) {
    std::vector<std::string> candidates;
    for (const Column& each : table.relation.columns) {
      if (is_temporal(each.time_kind)) candidates.push_back(each.name);
    }
    return Problem{fmt::format("it has no column {}", time.column),
                   candidates.empty() ? "correct time_column" : "set time_column to " + join(candidates, " or ")};
  }
  const std::string fact = fmt::format("{} has type {}", column->name, column->type);
  if (table.time()) return std::nullopt;
  if (time.format) {
    return Problem{fmt::format("{}, which cannot hold the time_format {}", fact, format_name(time.format->kind)),
                   "correct time_column or time_format"};
  }
  if (column->time_kind == TimeKind::none) {
    return Problem{fact + ", which holds no time",
                   "set time_column to a timestamp, date or epoch column, or say how to read it with time_format"};
  }
  return Problem{
      fact, time.unit ? "remove time_unit, which is for epoch columns" : R"(set time_unit to "s", "ms", "us" or "ns")"};
}

}  // namespace

void require_columns(const Relation& relation, std::string_view key, const std::vector<std::string>& names,
                     Problems& problems) {
  for (const std::string& name : names) {
    if (relation.column(name) == nullptr) {
      problems.push_back(
          {fmt::format("{} names {}, which is not one of its columns", key, name), fmt::format("correct {}", key)});
    }
  }
}

std::vector<Problem> archive_defects(const Relation& table, const Relation& archive, const std::string& declared,
                                     const Server& server) {
  Problems problems;
  const auto quote = [&](const auto& name) { return quote_name(server.dialect, name); };
  if (!archive.exists()) {
    problems.push_back({fmt::format("archive_to names {}, which does not exist", declared),
                        fmt::format("CREATE TABLE {} (LIKE {})", quote(archive.name), quote(table.name))});
    return problems;
  }
  if (archive.name == table.name ||
      (archive.kind == RelationKind::partitioned && std::ranges::count(table.ancestors, archive.name) > 0)) {
    problems.push_back({"archive_to names the table itself", "name another table"});
  }
  if (archive.kind == RelationKind::view) {
    problems.push_back({fmt::format("archive {} is a view, so its rows could end anywhere", declared), "name a table"});
  }
  // Of a partitioned table, the flag says only that some partition is unlogged.
  if (archive.unlogged && (!table.unlogged || table.kind == RelationKind::partitioned)) {
    const bool parts = archive.kind == RelationKind::partitioned;
    problems.push_back(
        {fmt::format("{}archive {} is unlogged, so a crash would empty it", parts ? "a partition of " : "", declared),
         parts ? "make every partition logged" : fmt::format("ALTER TABLE {} SET LOGGED", quote(archive.name))});
  }
  for (const Column& column : table.columns) {
    const Column* target = archive.column(column.name, server.dialect);
    if (target == nullptr) {
      problems.push_back(
          {fmt::format("archive {} lacks the column {}", declared, column.name),
           fmt::format("ALTER TABLE {} ADD COLUMN {} {}", quote(archive.name), quote(column.name), column.type)});
    } else if (target->generated && !column.generated) {
      problems.push_back(
          {fmt::format("archive {} computes {} itself, so its values would be lost", declared, target->name),
           "make it an ordinary column there"});
    } else if (!keeps_values(target->type, column.type)) {
      problems.push_back(
          {fmt::format("archive {} has {} as {}, {} {}", declared, target->name, target->type,
                       narrower(target->type, column.type) ? "too narrow for" : "which may alter values of",
                       column.type),
           retype_sql(server.dialect, archive.name, target->name, column.type)});
    }
  }
  for (const Relation* relation : {&table, &archive}) {
    if (relation->transactional) continue;
    problems.push_back(
        {fmt::format("{} cannot roll back, so archiving could lose or repeat rows", to_string(relation->name)),
         fmt::format("ALTER TABLE {} ENGINE = InnoDB", quote(relation->name))});
  }
  require_rights(archive, server, {{"INSERT", !archive.rights.insert}}, problems);
  return problems;
}

Problem hidden_rows(const Relation& relation, const std::string& role) {
  return {fmt::format("row-level security may hide rows of {} from ebbkeep", to_string(relation.name)),
          fmt::format("CREATE POLICY ebbkeep ON {} TO {} USING (true), and exempt that role from restrictive policies",
                      quote_name(Dialect::postgres, relation.name), role)};
}

Problems defects(const Table& table, const Server& server) {
  const Relation& relation = table.relation;
  const TableDeclaration& declared = table.declared;
  Problems problems;
  if (!relation.exists()) {
    // MySQL hides a table from a user with no right to it.
    require_rights(relation, server, {{"SELECT, DELETE", !relation.rights.select}}, problems);
    return problems;
  }
  if (relation.kind == RelationKind::view || relation.kind == RelationKind::materialized_view ||
      relation.kind == RelationKind::other) {
    return {{fmt::format("it is a {}, whose rows cannot be deleted for good", to_string(relation.kind)),
             declared.of_aggregate ? "remove its retention" : "declare the table behind it instead"}};
  }
  if (server.unreadable.contains(relation.name)) return {server.unreadable.at(relation.name)};
  if (const std::optional<Problem> problem = time_defect(table)) problems.push_back(*problem);
  require_rights(
      relation, server,
      {{"SELECT", !relation.rights.select}, {"DELETE", declared.expiry.retention && !relation.rights.remove}},
      problems);
  const Expiry& expiry = declared.expiry;
  const bool by_rows = expiry.retention && (!relation.hypertable || relation.referenced || expiry.needs_engine());
  if (by_rows && !relation.rights.removes_every_row) problems.push_back(hidden_rows(relation, server.user));
  const bool uses_timescale = relation.hypertable || (declared.wants_hypertable() && server.has_hypertables());
  if (!relation.rights.owner && (uses_timescale || declared.drop_partitions)) {
    problems.push_back({fmt::format("{} does not own it", server.user),
                        fmt::format("GRANT {} TO {}", quote_name(server.dialect, relation.owner), server.user)});
  }
  if (uses_timescale && server.hidden_schema) {
    problems.push_back({fmt::format("TimescaleDB is in schema {}, outside the search path", *server.hidden_schema),
                        fmt::format("ALTER ROLE {} SET search_path = \"$user\", public, {}", server.user,
                                    quote_name(server.dialect, *server.hidden_schema))});
  }
  if (table.archive && declared.expiry.retention)
    append(problems, archive_defects(table.relation, *table.archive, *declared.expiry.archive_to, server));
  return problems;
}

Problems write_obstacles(const Table& table, const Server& server) {
  const Relation& relation = table.relation;
  const WriteRule& writes = table.declared.writes;
  Problems problems;
  require_columns(relation, "conflict", writes.conflict, problems);
  require_columns(relation, "conflict_update", writes.conflict_update.value_or(std::vector<std::string>{}), problems);
  const auto matches = [&](const Index& index) {
    return index.unique && index.arbiter &&
           std::is_permutation(index.columns.begin(), index.columns.end(), writes.conflict.begin(),
                               writes.conflict.end());
  };
  if (problems.empty() && !writes.conflict.empty() &&
      std::none_of(relation.indexes.begin(), relation.indexes.end(), matches)) {
    problems.push_back(
        {fmt::format("no unique key matches conflict ({}), deferrable and partial ones apart", join(writes.conflict)),
         fmt::format("ALTER TABLE {} ADD UNIQUE ({})", quote_name(server.dialect, relation.name),
                     quote_names(server.dialect, writes.conflict))});
  }
  if (writes.deferred) {
    require_rights(
        relation, server,
        {{"INSERT", !relation.rights.insert}, {"UPDATE", !writes.conflict.empty() && !relation.rights.update}},
        problems);
  }
  return problems;
}

}  // namespace ebbkeep
