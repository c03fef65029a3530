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

  Reading follow(const std::string& sql) {
    Reading reading{Words(sql)};
    if (predicate_reach(sql, {}) == PredicateReach::own_row) return reading;
    if (!names_) names_ = read("definition_names.sql", {});
    std::set<std::string> followed;
    for (bool grew = true; std::exchange(grew, false);) {
      for (const Row& row : *names_) {
        const std::string& name = row["name"].text();
        if (!reading.words.mention(name) || !followed.insert(name).second) continue;
        grew = true;
        for (const Row& each : texts_of(name)) {
          if (each["definition"].null()) reading.hidden = name;
          reading.words.add(each["definition"].maybe_text().value_or(""));
        }
      }
    }
    return reading;
  }

 private:
  std::vector<Row> read(std::string_view file, const Parameters& parameters) {
    return session_.db.rows(session_.dialect_file("retention", file), parameters);
  }

  const std::vector<Row>& texts_of(const std::string& name) {
    const auto [known, first] = texts_.try_emplace(name);
    if (first) known->second = read("definitions.sql", {name});
    return known->second;
  }

  Session& session_;
  std::optional<std::vector<Row>> names_;
  std::map<std::string, std::vector<Row>> texts_;
};

/// Whether the words name the column that a link clears, or one that may be computed from it.
bool mention_unlinked(const Words& words, const References::Link& link, const Relation& child) {
  return std::ranges::any_of(child.columns, [&](const Column& column) {
    return (column.generated || column.name == link.unlinked) && words.mention(column.name);
  });
}

}  // namespace

void require_unread_columns(Session& session, const Table& table, const References& references) {
  Definitions definitions(session);
  const DeclaredTables& declared = references.declared.value();
  for (const References::Link& link : references.links) {
    if (!link.unlinked) continue;
    const std::optional<std::string> child = declared.find(link.key.child, link.key.child_visible);
    const auto check = [&](const std::string& name, const Expiry& policy) {
      if (name == table.declared.name && name != child) return;
      for (const std::string& sql : users_sql(policy)) {
        const Reading reading = definitions.follow(sql);
        if ((name == child || reading.words.mention(link.key.child.name)) &&
            mention_unlinked(reading.words, link, references.nodes[link.child].relation)) {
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
    for (const auto& [recorded, policy] : declared.policies())
      check(recorded == link.key.child ? child.value() : declared.find(recorded, false).value(), policy);
  }
}

}  // namespace ebbkeep::retention
