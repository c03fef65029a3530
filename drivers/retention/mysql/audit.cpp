// The server counts the rows that a session deletes, triggers included, but does not say from which tables, and misses
// some ways of deleting. So the triggers' text is read beforehand for a DELETE on a declared table; and when more rows
// went than ebbkeep's own, that text has to show that they can have reached none. Cascades are in no counter,
// so the same goes for a trigger that writes rows which one could take.
#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/mysql/grants.h"
#include "drivers/retention/mysql/triggers.h"
#include "drivers/retention/removal.h"

namespace ebbkeep::retention::mysql {
namespace {

constexpr std::string_view take_it_out =
    "take that out of the trigger, or leave the other table to its own retention or to delete_with";

std::string grant_trigger(const Connection& db, const Server& server, const TriggerReading& seen) {
  return fmt::format("GRANT TRIGGER ON {}.* TO {}", db.quote(seen.hidden_in.value_or(server.database)), server.user);
}

Problem attaching_trigger(const TriggerReading& seen, const QualifiedName& table) {
  return {fmt::format("deleting its rows sets off the trigger {}, which may attach rows of {} to those that go or "
                      "change what keeps them, so that a cascade would take rows that a declaration keeps or archives",
                      join(seen.names, " or "), to_string(table)),
          "take that out of the trigger, or make the key ON DELETE SET NULL"};
}

/// Oracle MySQL does not even list the triggers that it hides.
bool may_hide_triggers(Connection& db, const Server& server, const TriggerReading& seen) {
  return seen.hidden_in ||
         (!server.mariadb && ebbkeep::mysql::lacks_privilege(db, "TRIGGER", ebbkeep::mysql::GrantedOn::all_tables));
}

Problem doubtful_trigger(const Connection& db, const Server& server, const TriggerReading& seen, bool unread,
                         const QualifiedName& table) {
  return {
      fmt::format("deleting its rows may set off a trigger that {}, and that could attach rows of {} to those that go",
                  unread ? "ebbkeep may not read" : "goes through a view or a routine", to_string(table)),
      unread ? grant_trigger(db, server, seen) : "write its statements in the trigger itself"};
}

/// A trigger that only sets a column of the row being unlinked is in no counter.
std::optional<Problem> unlinking_trigger(Connection& db, const Server& server, const References& references,
                                         const TriggerReading& seen) {
  for (const References::Link* link : references.exposed_links()) {
    if (!references.unlinks(link->child)) continue;
    const bool unread = may_hide_triggers(db, server, seen);
    if (unread || seen.opaque) return doubtful_trigger(db, server, seen, unread, link->key.child);
  }
  return std::nullopt;
}

/// The audit comes too late for a declared table that cannot roll back, so the triggers must be seen to spare it.
std::optional<Problem> irreversible_trigger(Connection& db, const Server& server, const References& references,
                                            const TriggerReading& seen) {
  if (!references.others_declared) return std::nullopt;
  const bool unread = may_hide_triggers(db, server, seen);
  if (!unread && !seen.opaque) return std::nullopt;
  for (const Row& row : db.rows(sql_file("retention/mysql/nontransactional_tables.sql"))) {
    const QualifiedName table{"", row["name"].text()};
    if (table == references.nodes[0].relation.name || !references.schema->cascade_to_declared.contains(table)) continue;
    return Problem{
        fmt::format("{} cannot roll back, and a trigger {} could delete its rows", table.name,
                    unread ? "that ebbkeep may not read" : "that goes through a view or a routine"),
        unread ? grant_trigger(db, server, seen) : fmt::format("ALTER TABLE {} ENGINE = InnoDB", db.quote(table))};
  }
  return std::nullopt;
}

class MysqlAudit final : public DeleteAudit {
 public:
  explicit MysqlAudit(const Removal& removal) : db_(removal.scope().session.db), before_(deleted()) {
    const Scope& scope = removal.scope();
    // A partitioned table's rows can be counted twice, and Oracle MySQL 9.6 counts those that its cascades delete.
    const bool counts_cascades = !scope.server.mariadb && !removal.references().links.empty();
    overcounts_ = scope.table.relation.has_children || !scope.terms.expiry.delete_with.empty() || counts_cascades;
    if (overcounts_ || removal.references().others_declared) statements_before_ = statements();
  }

  void confirm(Removal& removal, RunChanges& /*changes*/) override {
    const Scope& scope = removal.scope();
    if (removal.triggers_wrote) confirm_nothing_attached(removal);
    const std::int64_t extra = deleted() - before_ - removal.own_deletes.rows;
    // A REPLACE, or a system-versioned table's DELETE, can count as an update.
    const bool more_statements =
        statements_before_ && statements() - *statements_before_ > removal.own_deletes.statements;
    if (!more_statements && (extra <= 0 || overcounts_)) return;
    const References& references = removal.references();
    const bool archives = scope.terms.expiry.archive_to && extra > 0;
    // A trigger cannot change the table whose statement set it off.
    if (references.schema->cascade_to_declared.size() == 1 && !references.has_dependents() && !archives) return;
    const TriggerReading seen = read_triggers(db_, scope.server, references, TriggersOf::server);
    const bool unread = seen.hidden_in || seen.names.empty();
    if (!seen.deletes_from && !unread && !seen.opaque && !archives) return;
    const std::string doubt = seen.deletes_from ? "which deletes from " + to_string(*seen.deletes_from)
                              : unread          ? "which ebbkeep may not read"
                              : seen.opaque     ? "which goes through a view or a routine"
                                                : "and they would not be archived";
    throw Blocked(
        {fmt::format("deleting its rows {} through {}, {}, so the batch was rolled back",
                     extra > 0 ? "also removed " + counted(extra, "other row") : "may have removed other rows",
                     seen.names.empty() ? "a trigger" : "the trigger " + join(seen.names, " or "), doubt),
         unread ? "if it touches no declared table: " + grant_trigger(db_, scope.server, seen)
                : std::string(take_it_out)});
  }

 private:
  [[nodiscard]] std::int64_t deleted() const { return session_counters(db_, "LIKE 'Handler_delete'"); }
  [[nodiscard]] std::int64_t statements() const {
    return session_counters(db_, "LIKE 'Com_delete%'") + session_counters(db_, "LIKE 'Com_replace%'");
  }

  void confirm_nothing_attached(const Removal& removal) const {
    const Server& server = removal.scope().server;
    const TriggerReading seen = read_triggers(db_, server, removal.references(), TriggersOf::server);
    if (seen.attaches_to) throw Blocked(attaching_trigger(seen, *seen.attaches_to));
    const bool unread = seen.hidden_in || seen.names.empty();
    if (!unread && !seen.opaque) return;
    throw Blocked(doubtful_trigger(db_, server, seen, unread, removal.references().exposed_links().front()->key.child));
  }

  Connection& db_;
  std::int64_t before_;
  bool overcounts_ = false;
  std::optional<std::int64_t> statements_before_;
};

}  // namespace

std::optional<Problem> deleting_trigger(Session& session, const Server& server, const References& references) {
  const TriggerReading seen = read_triggers(session.db, server, references, TriggersOf::database);
  if (seen.attaches_to) return attaching_trigger(seen, *seen.attaches_to);
  if (!seen.deletes_from) {
    const std::optional<Problem> irreversible = irreversible_trigger(session.db, server, references, seen);
    return irreversible ? irreversible : unlinking_trigger(session.db, server, references, seen);
  }
  return Problem{fmt::format("deleting its rows sets off the trigger {}, which deletes from {}, and so rows that a "
                             "declaration may keep or archive",
                             join(seen.names, " and "), to_string(*seen.deletes_from)),
                 std::string(take_it_out)};
}

std::unique_ptr<DeleteAudit> begin_audit(const Removal& removal) {
  return std::make_unique<MysqlAudit>(removal);
}

}  // namespace ebbkeep::retention::mysql
