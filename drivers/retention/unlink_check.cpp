#include "drivers/retention/unlink_check.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "core/purge/predicate.h"
#include "drivers/retention/refusal.h"

namespace ebbkeep::retention {
namespace {

/// All that some SQL may read.
struct Reading {
  Words words;
  std::optional<std::string> hidden;  ///< A view or routine on the way whose text the role may not see.
};

/// The database's views and routines, read as they are needed.
class Definitions {
 public:
  explicit Definitions(Session& session) : session_(session) {}

  Reading follow(const std::string& sql, const std::vector<std::string>& operators) {
    Reading reading{Words(sql)};
    if (predicate_reach(sql, {.reading_operators = operators}) == PredicateReach::own_row) return reading;
    // Operators are no words, so any of them may be in use.
    for (const std::string& name : operators) add(reading, name);
    if (!names_) names_ = read("definition_names.sql", {});
    std::set<std::string> followed;
    for (bool grew = true; std::exchange(grew, false);) {
      for (const Row& row : *names_) {
        const std::string& name = row["name"].text();
        if (!reading.words.mention(name) || !followed.insert(name).second) continue;
        grew = true;
        add(reading, name);
      }
    }
    return reading;
  }

 private:
  std::vector<Row> read(std::string_view file, const Parameters& parameters) {
    return session_.db.rows(session_.dialect_file("retention", file), parameters);
  }

  void add(Reading& reading, const std::string& name) {
    const auto [known, first] = texts_.try_emplace(name);
    if (first) known->second = read("definitions.sql", {name});
    for (const Row& each : known->second) {
      if (each["definition"].null()) reading.hidden = name;
      reading.words.add(each["definition"].maybe_text().value_or(""));
    }
  }

  Session& session_;
  std::optional<std::vector<Row>> names_;
  std::map<std::string, std::vector<Row>> texts_;
};

/// Whether the words name the column that a link clears or one that may be computed from it, or join on unnamed ones.
bool mention_unlinked(const Words& words, const References::Link& link, const Relation& child) {
  return words.mention("natural join") || std::ranges::any_of(child.columns, [&](const Column& column) {
           return (column.generated || column.name == link.unlinked) && words.mention(column.name);
         });
}

/// A change of a column that others refer to would go on to their rows, or be refused.
void require_unreferenced(const ForeignKeys& keys, const References::Link& link) {
  for (const ForeignKey& key : keys.keys) {
    if (!keys.overlap(key.parent, link.key.child) || std::ranges::count(key.parent_columns, link.unlinked) == 0)
      continue;
    throw Blocked(
        {fmt::format("unlink would clear {}, which {} refers to", link.unlinked.value(), to_string(key.child)),
         "remove it from unlink"});
  }
}

}  // namespace

void require_unread_columns(Session& session, const Table& table, const ForeignKeys& keys,
                            const References& references) {
  Definitions definitions(session);
  const DeclaredTables& declared = references.schema->declared;
  for (const References::Link& link : references.links) {
    if (!link.unlinked) continue;
    require_unreferenced(keys, link);
    const Relation& child = references.nodes[link.child].relation;
    const std::vector<ForeignKeys::Relative> holders = keys.holders(link.key);
    const auto check = [&](const std::string& name, const Expiry& policy) {
      const auto own = std::ranges::find_if(
          holders, [&](const ForeignKeys::Relative& each) { return declared.find(each.name, each.visible) == name; });
      const bool is_own = own != holders.end();
      if (name == table.declared.name && !is_own) return;
      for (const std::string& sql : users_sql(policy)) {
        const Reading reading = definitions.follow(sql, child.reading_operators);
        const auto named = [&](const ForeignKeys::Relative& each) { return reading.words.mention(each.name.name); };
        const bool reads_table = is_own || std::ranges::any_of(holders, named);
        const bool reads_row =
            is_own && child.column(own->name.name) == nullptr && reads_whole_row(sql, own->name.name);
        if (reads_row || (reads_table && mention_unlinked(reading.words, link, child))) {
          throw Blocked({fmt::format("unlink would clear {}, by which {} decides what it keeps", *link.unlinked, name),
                         "remove it from unlink"});
        }
        if (!reading.hidden) continue;
        throw Blocked({fmt::format("{} decides what it keeps through {}, whose definition ebbkeep may not read, so "
                                   "unlink could clear a column that it needs",
                                   name, *reading.hidden),
                       "grant SHOW VIEW for a view; for a routine SHOW_ROUTINE, or on MariaDB SELECT on mysql.proc"});
      }
    };
    for (const TableDeclaration& each : session.config.tables) check(each.name, each.expiry);
    for (const auto& [recorded, policy] : declared.policies()) {
      const auto holder = std::ranges::find(holders, recorded, &ForeignKeys::Relative::name);
      check(declared.find(recorded, holder != holders.end() && holder->visible).value(), policy);
    }
  }
}

}  // namespace ebbkeep::retention
