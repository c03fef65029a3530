// The server counts the rows that a session deletes, triggers included, but does not say from which tables, and misses
// some ways of deleting. So the triggers' text is read beforehand for a DELETE on a declared table; and when more rows
// went than ebbkeep's own, that text has to show that they can have reached none.
#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include <fmt/core.h>

#include "core/purge/predicate.h"
#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/catalog/mysql/grants.h"
#include "drivers/retention/removal.h"

namespace ebbkeep::retention::mysql {
namespace {

/// What the text of the triggers that a purge can set off shows.
struct TriggerReading {
  std::vector<std::string> names;
  std::optional<QualifiedName> deletes_from;  ///< A table that is declared, or cascades to one.
  bool hidden = false;                        ///< The role may not read one of them.
  bool opaque = false;                        ///< One goes through a view or a routine.
};

std::optional<QualifiedName> deleted_table(const std::string& body, const std::set<QualifiedName>& guarded) {
  for (const std::string_view piece : split_at(body, ';')) {
    // REPLACE is also a function, which takes a parenthesis.
    const Words statement(replace_all(piece, "replace(", "("));
    if (!statement.mention("delete") && !statement.mention("replace")) continue;
    const auto named =
        std::ranges::find_if(guarded, [&](const QualifiedName& table) { return statement.mention(table.name); });
    if (named != guarded.end()) return *named;
  }
  return std::nullopt;
}

/// Reads the triggers of the tables that a purge changes, and of those that they name in turn.
TriggerReading read_triggers(Connection& db, const References& references, const ForeignKeys::Triggers& triggers) {
  TriggerReading found;
  if (triggers.empty()) return found;
  const std::vector<Row> opaque = db.rows(fmt::format(
      "SELECT TABLE_NAME FROM information_schema.VIEWS WHERE TABLE_SCHEMA = DATABASE() UNION ALL "
      "SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA <> 'sys' UNION ALL SELECT 'call'"));
  // Each table with the event that reaches it; any event when that is empty.
  std::deque<std::pair<std::string, std::string>> pending{{references.nodes[0].relation.name.name, "DELETE"}};
  for (const References::Link& link : references.links) {
    if (link.listed || link.unlinked) pending.emplace_back(link.key.child.name, link.listed ? "DELETE" : "UPDATE");
  }
  for (const QualifiedName& archive : references.archives) pending.emplace_back(archive.name, "INSERT");
  for (std::set<std::string> named; !pending.empty() && !found.deletes_from; pending.pop_front()) {
    const auto [table, event] = pending.front();
    for (auto [at, end] = triggers.equal_range(table); at != end && !found.deletes_from; ++at) {
      const ForeignKeys::Trigger& trigger = at->second;
      if (!event.empty() && trigger.event != event) continue;
      found.names.push_back(trigger.name);
      found.hidden = found.hidden || !trigger.body;
      const std::string body = lower_case(trigger.body.value_or(""));
      found.deletes_from = deleted_table(body, references.schema->cascade_to_declared);
      const Words words(body);
      found.opaque =
          found.opaque || std::ranges::any_of(opaque, [&](const Row& row) { return words.mention(row[0].text()); });
      for (const auto& [host, other] : triggers) {
        if (words.mention(host) && named.insert(host).second) pending.emplace_back(host, "");
      }
    }
  }
  return found;
}

constexpr std::string_view take_it_out =
    "take that out of the trigger, or leave the other table to its own retention or to delete_with";

std::string grant_trigger(const Connection& db, const Server& server) {
  return fmt::format("GRANT TRIGGER ON {}.* TO {}", db.quote(server.database), server.user);
}

/// The audit comes too late for a declared table that cannot roll back, so the triggers must be seen to spare it.
std::optional<Problem> irreversible_trigger(Connection& db, const Server& server, const References& references,
                                            const TriggerReading& seen) {
  if (!references.others_declared) return std::nullopt;
  // Oracle MySQL does not even list the triggers that it hides.
  const bool unread = seen.hidden || (!server.mariadb && ebbkeep::mysql::lacks_privilege(
                                                             db, "TRIGGER", ebbkeep::mysql::GrantedOn::all_tables));
  if (!unread && !seen.opaque) return std::nullopt;
  for (const Row& row : db.rows(sql_file("retention/mysql/nontransactional_tables.sql"))) {
    const QualifiedName table{"", row["name"].text()};
    if (table == references.nodes[0].relation.name || !references.schema->cascade_to_declared.contains(table)) continue;
    return Problem{fmt::format("{} cannot roll back, and a trigger {} could delete its rows", table.name,
                               unread ? "that ebbkeep may not read" : "that goes through a view or a routine"),
                   unread ? grant_trigger(db, server) : fmt::format("ALTER TABLE {} ENGINE = InnoDB", db.quote(table))};
  }
  return std::nullopt;
}

class MysqlAudit final : public DeleteAudit {
 public:
  explicit MysqlAudit(const Removal& removal) : db_(removal.scope().session.db), before_(status("Handler_delete")) {
    const Scope& scope = removal.scope();
    // Oracle MySQL 9.6 also counts the rows that its cascades delete.
    const bool counts_cascades = !scope.server.mariadb && !removal.references().links.empty();
    if (scope.table.relation.has_children || !scope.terms.expiry.delete_with.empty() || counts_cascades)
      statements_before_ = statements();
  }

  void confirm(Removal& removal, RunChanges& /*changes*/) override {
    const Scope& scope = removal.scope();
    const std::int64_t extra = status("Handler_delete") - before_ - removal.own_deletes.rows;
    // A partitioned table's rows can be counted twice, so there the number of statements has its say too.
    if (extra <= 0 || (statements_before_ && statements() - *statements_before_ <= removal.own_deletes.statements))
      return;
    const References& references = removal.references();
    const bool archives = scope.terms.expiry.archive_to.has_value();
    // A trigger cannot change the table whose statement set it off.
    if (references.schema->cascade_to_declared.size() == 1 && !references.has_dependents() && !archives) return;
    const TriggerReading seen = read_triggers(db_, references, list_triggers(db_, TriggersOf::server));
    const bool unread = seen.hidden || seen.names.empty();
    if (!seen.deletes_from && !unread && !seen.opaque && !archives) return;
    const std::string doubt = seen.deletes_from ? "which deletes from " + to_string(*seen.deletes_from)
                              : unread          ? "which ebbkeep may not read"
                              : seen.opaque     ? "which goes through a view or a routine"
                                                : "and they would not be archived";
    throw Blocked(
        {fmt::format("deleting its rows also removed {} through {}, {}, so the batch was rolled back",
                     counted(extra, "other row"),
                     seen.names.empty() ? "a trigger" : "the trigger " + join(seen.names, " or "), doubt),
         unread ? "if it touches no declared table: " + grant_trigger(db_, scope.server) : std::string(take_it_out)});
  }

 private:
  [[nodiscard]] std::int64_t status(std::string_view pattern) const {
    std::int64_t sum = 0;
    for (const Row& row : db_.rows(fmt::format("SHOW SESSION STATUS LIKE '{}'", pattern)))
      sum += row["Value"].integer();
    return sum;
  }

  [[nodiscard]] std::int64_t statements() const { return status("Com_delete%") + status("Com_replace%"); }

  Connection& db_;
  std::int64_t before_;
  std::optional<std::int64_t> statements_before_;
};

}  // namespace

ForeignKeys::Triggers list_triggers(Connection& db, TriggersOf extent) {
  ForeignKeys::Triggers triggers;
  for (const Row& row :
       db.rows(fmt::format("SELECT EVENT_OBJECT_TABLE AS host, TRIGGER_NAME AS name, ACTION_STATEMENT "
                           "AS body, EVENT_MANIPULATION AS event "
                           "FROM information_schema.TRIGGERS{}",
                           extent == TriggersOf::server ? "" : " WHERE TRIGGER_SCHEMA = DATABASE()"))) {
    triggers.insert({row["host"].text(), {row["name"].text(), row["event"].text(), row["body"].maybe_text()}});
  }
  return triggers;
}

std::optional<Problem> deleting_trigger(Session& session, const Server& server, const References& references) {
  const TriggerReading seen = read_triggers(session.db, references, references.schema->keys.triggers);
  if (!seen.deletes_from) return irreversible_trigger(session.db, server, references, seen);
  return Problem{
      fmt::format(
          "deleting its rows sets off the trigger {}, which deletes from {}, and so rows that a declaration may keep",
          join(seen.names, " and "), to_string(*seen.deletes_from)),
      std::string(take_it_out)};
}

std::unique_ptr<DeleteAudit> begin_audit(const Removal& removal) {
  return std::make_unique<MysqlAudit>(removal);
}

}  // namespace ebbkeep::retention::mysql
