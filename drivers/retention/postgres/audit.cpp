#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/text/text.h"
#include "drivers/retention/removal.h"

namespace ebbkeep::retention::postgres {
namespace {

/// What the transaction did to one table and its parts.
struct Loss {
  std::int64_t rows = 0;
  bool declared = false;
  bool uncounted = false;  ///< It was truncated, or the server keeps no counts.
};

class PostgresAudit final : public DeleteAudit {
 public:
  // The counts can include earlier transactions of the session.
  explicit PostgresAudit(const Removal& removal) {
    const Scope& scope = removal.scope();
    if (scope.table.relation.distributed) return;
    if (!removal.references().links.empty() &&
        scope.session.db.value("SHOW session_replication_role").text() == "replica") {
      throw Blocked({"session_replication_role is replica, so its foreign keys would neither cascade nor forbid",
                     "set it to origin for ebbkeep's role"});
    }
    // TimescaleDB can delete a compressed batch whole, and its rows then show in no counter.
    counts_compressed_ = may_run_code(removal) || !removal.references().archives.empty();
    if (counts_compressed_ && scope.server.has_hypertables()) {
      scope.session.db.run(
          "SELECT set_config(name, 'off', true) FROM pg_settings WHERE name = "
          "'timescaledb.enable_compressed_direct_batch_delete';"
          "SET LOCAL timescaledb.max_tuples_decompressed_per_dml_transaction = 0");
    }
    for (const Row& row :
         scope.session.db.rows("SELECT oid, pg_stat_get_xact_tuples_deleted(oid) AS deleted FROM pg_class "
                               "WHERE relkind = 'r' AND pg_stat_get_xact_tuples_deleted(oid) > 0 "
                               "UNION ALL SELECT 0, 0 WHERE current_setting('track_counts')::boolean")) {
      before_[row["oid"].integer()] = row["deleted"].integer();
    }
  }

  void confirm(Removal& removal, RunChanges& changes) override {
    const Scope& scope = removal.scope();
    if (scope.table.relation.distributed) return confirm_on_workers(removal);
    // A deferred trigger would otherwise run after the count.
    scope.session.db.run("SET CONSTRAINTS ALL IMMEDIATE");
    if (scope.server.citus) confirm_nothing_on_workers(removal);
    const std::string own = to_string(scope.table.relation.name);
    std::map<std::string, std::int64_t> meant{{own, changes.deleted_rows}};
    for (const OtherRows& other : changes.other_tables) meant[other.table] += other.deleted_rows;
    std::set<std::string> archived;
    for (const QualifiedName& table : removal.references().archived_dependents()) {
      meant.try_emplace(to_string(table));
      archived.insert(to_string(table));
    }

    for (const auto& [table, loss] : read_losses(removal, meant)) {
      const std::int64_t extra = loss.rows - (meant.contains(table) ? meant.at(table) : 0);
      if (extra <= 0 && !loss.uncounted) continue;
      const std::optional<std::string>& archive = scope.terms.expiry.archive_to;
      const std::string removed = loss.uncounted ? "may have removed rows" : "also removed " + counted(extra, "row");
      if (table == "pg_catalog.pg_class") refuse(scope, "dropped a table", "take that out of the trigger");
      if (table == "pg_catalog.pg_largeobject_metadata") {
        if (archive)
          refuse(scope, "removed large objects that the archived rows refer to",
                 "store them in a bytea column, or remove archive_to");
      } else if (loss.declared || table == own) {
        refuse(scope, fmt::format("{} of {}, which its own declaration may keep", removed, table),
               counting() ? "take that out of the trigger, or leave that table to its own retention"
                          : "turn track_counts on, so that ebbkeep can tell");
      } else if (archived.contains(table)) {
        refuse(scope, fmt::format("{} of {}, which would not be archived", removed, table),
               "take that out of the trigger, or put the operators of its key's type on ebbkeep's search_path");
      } else if (archive && extra > 0) {
        refuse(scope, fmt::format("also removed {} of {}, which would not be archived", counted(extra, "row"), table),
               "name that table in delete_with");
      } else if (extra > 0) {
        changes.add({.other_tables = {{table, extra}}});
      }
    }
  }

 private:
  [[nodiscard]] bool counting() const { return before_.contains(0); }

  /// By the nearest table in each one's line that the transaction meant to delete from, or that is declared.
  std::map<std::string, Loss> read_losses(Removal& removal, const std::map<std::string, std::int64_t>& meant) const {
    const Scope& scope = removal.scope();
    const std::string own = to_string(scope.table.relation.name);
    const std::string storage = scope.part.ancestors.empty() ? own : to_string(scope.part.ancestors[0].name);
    const References& references = removal.references();
    std::map<std::string, Loss> losses;
    for (const Row& row : scope.session.db.rows(sql_file("retention/postgres/touched.sql"), {counting()})) {
      std::optional<std::string> nearest;
      std::string top;
      bool declared = false;
      bool archive = false;
      for (const auto& table : nlohmann::json::parse(row["line"].text())) {
        const QualifiedName name{table.at("schema"), table.at("name")};
        top = to_string(name) == storage ? own : to_string(name);
        declared = declared || table.at("recorded") || references.schema->declared.find(name, table.at("visible"));
        archive = archive || references.is_archive(name);
        if (!nearest && (declared || meant.contains(top))) nearest = top;
      }
      const auto before = before_.find(row["oid"].integer());
      const std::int64_t deleted = row["deleted"].integer() - (before == before_.end() ? 0 : before->second);
      if (top.starts_with("_timescaledb_") && deleted > 0 && !counts_compressed_ && runs_code(removal)) {
        refuse(scope, "may have removed compressed rows uncounted",
               "put the trigger on the partitioned table rather than on its parts");
      }
      // Compressed batches are deleted when their rows are decompressed, and an online copy follows its table.
      if (top.starts_with("_timescaledb_") || top.starts_with("ebbkeep_online_")) continue;
      Loss& loss = losses[nearest.value_or(top)];
      loss.rows += deleted;
      loss.declared = loss.declared || declared;
      // An archive gets its new chunks under the lock that TRUNCATE takes.
      loss.uncounted = loss.uncounted || (row["exclusive"].flag() && !archive) || (!counting() && runs_code(removal));
    }
    return losses;
  }

  /// Whether anything but ebbkeep's own statements and the server's cascades could delete, going by the tables reached.
  static bool may_run_code(const Removal& removal) {
    const Scope& scope = removal.scope();
    return scope.part.has_triggers || scope.terms.reach == PredicateReach::anything ||
           std::ranges::any_of(removal.references().links, [&](const References::Link& link) {
             return link.changes_children() && removal.references().nodes[link.child].has_triggers;
           });
  }

  /// The same, going also by the tables that the transaction has in fact written to.
  static bool runs_code(const Removal& removal) {
    return !fired_triggers(removal.scope()).empty() || may_run_code(removal);
  }

  /// The workers' counters are out of reach.
  static void confirm_on_workers(Removal& removal) {
    if (runs_code(removal))
      refuse(removal.scope(), "may remove other rows on the workers, where ebbkeep cannot count them",
             "drop the trigger");
  }

  /// A trigger on the coordinator can write to a distributed table, and only its lock shows that.
  static void confirm_nothing_on_workers(Removal& removal) {
    for (const Row& row : removal.scope().session.db.rows(sql_file("retention/postgres/written_shards.sql"))) {
      const QualifiedName table{row["nspname"].text(), row["relname"].text()};
      if (removal.references().is_archive(table)) continue;
      refuse(removal.scope(), "wrote to " + to_string(table) + " on the workers, where ebbkeep cannot count what goes",
             "take that out of the trigger");
    }
  }

  /// Those that can have fired: on tables that the transaction has locked for writing.
  static std::vector<std::string> fired_triggers(const Scope& scope) {
    return scope.session.db
        .value(
            "SELECT coalesce(json_agg(DISTINCT tgname), '[]') FROM pg_trigger JOIN pg_locks ON relation = tgrelid "
            "WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock' AND NOT tgisinternal "
            "AND tgname !~ '^ts_'")
        .list();
  }

  [[noreturn]] static void refuse(const Scope& scope, const std::string& what, const std::string& remedy) {
    const std::vector<std::string> triggers = fired_triggers(scope);
    throw Blocked({fmt::format("deleting its rows {}{}, so the batch was rolled back", what,
                               triggers.empty() ? "" : " (through the trigger " + join(triggers, " or ") + ")"),
                   remedy});
  }

  bool counts_compressed_ = false;
  std::map<std::int64_t, std::int64_t> before_;  ///< By oid. It has 0 when the server keeps counts.
};

}  // namespace

std::unique_ptr<DeleteAudit> begin_audit(const Removal& removal) {
  return std::make_unique<PostgresAudit>(removal);
}

}  // namespace ebbkeep::retention::postgres
