#include "drivers/online/reclaimable.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/online/rebuilder.h"
#include "drivers/retention/dialect.h"

namespace ebbkeep {
namespace online {
namespace {

using Children = std::multimap<QualifiedName, QualifiedName>;

/// The tables that lose rows with each table: by a cascading key, or by any key if `delete_with` names them.
Children read_children(Session& session, const Catalog& catalog) {
  std::set<std::string> named;
  for (const Table& table : catalog.tables) {
    for (const Dependent& each : table.declared.expiry.delete_with) named.insert(session.locate(each.table).name);
  }
  const retention::ForeignKeys keys = retention::dialect_of(session).checks.foreign_keys(session, catalog.server);
  Children children;
  for (const retention::ForeignKey& key : keys.keys) {
    if (key.cascades() || named.contains(key.child.name)) children.emplace(key.parent, key.child);
  }
  return children;
}

std::vector<QualifiedName> descendants(const Children& children, const QualifiedName& table,
                                       const std::set<QualifiedName>& declared) {
  std::vector<QualifiedName> found{table};
  for (std::size_t i = 0; i < found.size(); ++i) {
    const auto [first, end] = children.equal_range(found[i]);
    for (auto link = first; link != end; ++link) {
      const QualifiedName& child = link->second;
      const bool has_own_section = declared.contains(child) || declared.contains({"", child.name});
      if (!has_own_section && std::ranges::count(found, child) == 0) found.push_back(child);
    }
  }
  found.erase(found.begin());
  return found;
}

double staying_share(const TableSpace& space) {
  double rows = 0;
  double staying = 0;
  for (const PartSpace& part : space.parts.value_or(std::vector<PartSpace>{})) {
    rows += part.rows;
    staying += part.staying_rows;
  }
  return rows > 0 ? staying / rows : 1;
}

}  // namespace

const Rebuilder& rebuilder(const Session& session) {
  return for_dialect(session.db.dialect(), postgres_rebuilder(), mysql_rebuilder());
}

std::vector<FamilySpace> measure_families(Session& session, const Catalog& catalog, Sampling sampling) {
  std::vector<FamilySpace> families;
  for (TableSpace& space : rebuilder(session).measure(session, catalog, sampling)) {
    families.push_back({.own = std::move(space)});
  }
  if (families.empty()) return families;

  std::set<QualifiedName> declared;
  for (const TableDeclaration& table : session.config.tables) declared.insert(session.locate(table.name));
  const Children children = read_children(session, catalog);
  std::vector<QualifiedName> names;
  std::vector<std::size_t> parents;
  for (std::size_t i = 0; i < families.size(); ++i) {
    for (QualifiedName& name : descendants(children, catalog.tables[i].relation.name, declared)) {
      names.push_back(std::move(name));
      parents.push_back(i);
    }
  }
  if (names.empty()) return families;

  Catalog dependents{catalog.server};
  for (Relation& each : observe(session, catalog.server, names))
    dependents.tables.push_back({.relation = std::move(each)});
  std::vector<TableSpace> spaces = rebuilder(session).measure(session, dependents, sampling);
  for (std::size_t i = 0; i < spaces.size(); ++i) {
    FamilySpace& family = families[parents[i]];
    if (!spaces[i].parts) continue;
    // A dependent is taken to lose the same share of its rows as the table does.
    for (PartSpace& part : *spaces[i].parts) part.keep_share(staying_share(family.own));
    family.dependents.push_back({dependents.tables[i].relation, std::move(spaces[i])});
  }
  return families;
}

}  // namespace online

std::vector<Reclaimable> estimate_reclaimable(Session& session, const Catalog& catalog) {
  const auto gain = [](const online::TableSpace& space) {
    std::int64_t bytes = 0;
    for (const PartSpace& part : space.parts.value()) bytes += part.worth_rebuilding() ? part.gain() : 0;
    return bytes;
  };
  std::vector<Reclaimable> estimates;
  for (const online::FamilySpace& family : online::measure_families(session, catalog, online::Sampling::some_parts)) {
    Reclaimable& estimate = estimates.emplace_back(Reclaimable{.file_bytes = family.own.file_bytes});
    if (!family.own.parts) continue;
    std::int64_t bytes = gain(family.own);
    for (const online::DependentSpace& dependent : family.dependents) {
      estimate.dependents.push_back(dependent.relation.name);
      estimate.dependent_bytes += dependent.space.file_bytes.value_or(0);
      bytes += gain(dependent.space);
    }
    estimate.reclaimable_bytes = bytes;
  }
  return estimates;
}

std::optional<Problem> reclaim_advice(const std::string& name, const Reclaimable& space, const Config& config) {
  const std::int64_t gain = space.reclaimable_bytes.value_or(0);
  const std::int64_t bytes = space.file_bytes.value_or(0) + space.dependent_bytes;
  if (!worth_mentioning(gain, bytes)) return std::nullopt;
  const std::string holder =
      space.dependents.empty() ? "its files" : "its files and those of the tables that it cascades to";
  return Problem{fmt::format("about {} of the {} in {} can be given back to the disk, which deleting alone does not do",
                             format_bytes(gain), format_bytes(bytes), holder),
                 "run: ebbkeep reclaim " + shell_word(name) + config.options};
}

}  // namespace ebbkeep
