#include "drivers/retention/removal.h"

#include <stdexcept>

#include <fmt/core.h>

#include "drivers/aggregates/aggregates.h"
#include "drivers/pause/pause.h"
#include "drivers/retention/clock.h"

namespace ebbkeep::retention {
namespace {

const Relation* archive_of(const Scope& scope) {
  if (!scope.terms.expiry.archives_to_table()) return nullptr;
  if (scope.part.extra_columns) {
    throw Blocked({"its child " + to_string(scope.part.name) + " has columns of its own, which archiving would lose",
                   "declare that table separately, with its own archive_to"});
  }
  return &scope.table.archive.value();
}

bool changed_anything(const RunChanges& changes) {
  return changes.deleted_rows > 0 || !changes.dropped.empty() || !changes.other_tables.empty();
}

}  // namespace

const References& Removal::references() const {
  return remover_.references();
}

ExpiredIn Removal::expired_in() {
  return [this](const std::shared_ptr<const Table>& other) {
    Gate& gate = remover_.other_gates_.try_emplace(other, scope_.server, *other).first->second;
    const auto opened = gate.open(scope_.session, transaction_);
    const auto* const terms = std::get_if<ExpirySql>(&opened);
    return terms != nullptr && !terms->expiry.archive_to ? std::optional(terms->expired) : std::nullopt;
  };
}

std::int64_t Removal::delete_rows(const Window& window, bool judged) {
  const ExpirySql& terms = scope_.terms;
  if (terms.reads_other_rows() && !judged) throw std::logic_error("rows must be locked before they are judged");
  // An engine without transactions locks no rows, so there the DELETE itself has to judge them.
  const bool locked = terms.reads_other_rows() && scope_.table.relation.transactional;
  // Newer rows go first, since they are the ones that refer to others.
  const bool ordered = references().any(&References::Link::self) || references().unlinks(0);
  return dialect_of(scope_.session)
      .rows.erase(*this, {.table = scope_.table.relation,
                          .from = scope_.part.from,
                          .where = all_of({scope_.part.filter, window.with(locked ? terms.old_enough : terms.expired)}),
                          .index = window.index,
                          .limit = window.first,
                          .order = ordered ? terms.column + " DESC, " + scope_.row_key().columns(" DESC") : "",
                          .archive = archive_of(scope_)});
}

std::optional<RunChanges> Removal::drop_part() {
  const Expiry& expiry = scope_.terms.expiry;
  const bool only_if_empty = expiry.archives_to_table() || !expiry.delete_with.empty() || !expiry.unlink.empty();
  return dialect_of(scope_.session).parts.drop(*this, only_if_empty);
}

std::string Removal::take_history_sql(const Session& session, RunChanges changes) {
  logged_ = true;
  changes.cutoff = scope_.terms.cutoff;
  return remover_.tally_.value().sql(session, changes) + remover_.log_.add_sql(session, changes);
}

Remover::Remover(const Catalog& catalog, const Table& table, RunLog& log, const RemoverOptions& options)
    : catalog_(catalog),
      table_(table),
      log_(log),
      options_(options),
      gate_(catalog.server, table, options.during_copy),
      schema_guard_(catalog.server, table) {}

ExpirySql Remover::terms(Session& session) {
  if (std::optional<ExpirySql> known = gate_.latest()) return *std::move(known);
  with_retry(session, [&] {
    Transaction transaction(session.db);
    gate_.require(session, transaction);
  });
  gate_.remember_unit(session);
  return gate_.latest().value();
}

void Remover::prepare(Session& session, Manner manner) {
  const ExpirySql expired = terms(session);
  if (manner == Manner::rows) schema_guard_.refresh(session, expired);
  if (!prepared_) prepare_once(session, expired);
  prepared_ = true;
}

void Remover::prepare_once(Session& session, const ExpirySql& terms) {
  const Server& server = catalog_.server;
  if (terms.expiry.archive_to && !terms.expiry.archives_to_table() && !options_.exported) {
    throw Blocked({"its rows have not been exported to " + *terms.expiry.archive_to, "run: ebbkeep purge"});
  }
  if (terms.expiry.archive_to) require_every_column(session, server, table_.relation);
  if (const auto problem = dialect_of(session).parts.other_manager(session, table_.relation)) throw Blocked(*problem);
  // These come before the aggregates, whose buckets would become final.
  if (const auto hold = hold_of(read_pauses(session, server), tables_reached())) throw Held(*hold);
  ClockWatch own_clock;
  const ClockVerdict clock = judge_clock(session, server, options_.clock != nullptr ? *options_.clock : own_clock);
  if (const std::optional<Hold> hold = clock_hold(clock)) throw Held(*hold);
  if (clock.gap && session.db
                       .rows(fmt::format("SELECT 1 FROM {} WHERE {} >= {} LIMIT 1",
                                         session.db.quote(table_.relation.name), terms.column, terms.bound))
                       .empty()) {
    throw Held(gap_hold(*clock.gap));
  }
  drain_queued_writes(session);
  tally_.emplace(session, table_.relation);
  if (const auto problem = secure_aggregates(session, catalog_, table_, terms.cutoff)) throw Blocked(*problem);
}

void Remover::drain_queued_writes(Session& session) {
  if (!awaits_queued_writes(table_)) return;
  if (!options_.drain_expired) throw Blocked({"queued writes may keep some of its rows", "run: ebbkeep purge"});
  const std::lock_guard lock(draining_);
  options_.drain_expired(session, catalog_, table_, gate_.latest().value().cutoff);
}

std::vector<std::string> Remover::uncounted(Session& session) const {
  return tally_ ? tally_->finish(session, catalog_.server) : std::vector<std::string>{};
}

std::vector<QualifiedName> Remover::tables_reached() const {
  std::vector<QualifiedName> tables = table_.relation.ancestors;
  tables.push_back(table_.relation.name);
  for (const References::Link& link : references().links) {
    if (link.followed()) tables.push_back(link.key.child);
  }
  return tables;
}

std::optional<RunChanges> Remover::remove(Session& session, const Part& part, Manner manner, const RemovalWork& work) {
  if (!prepared_ || !part.understood) throw std::logic_error("a removal was not prepared");
  const RetentionDialect dialect = dialect_of(session);
  drain_queued_writes(session);
  Transaction transaction(session.db);
  if (const std::optional<Hold> hold = check_pause(session, transaction, tables_reached())) throw Held(*hold);
  const ExpirySql terms = gate_.require(session, transaction);
  const Scope scope{session, catalog_.server, table_, part, terms};
  const bool has_effects = dialect.parts.lock(scope, manner) || !references().links.empty() ||
                           terms.expiry.archives_to_table() || terms.reach == PredicateReach::anything;
  if (manner == Manner::rows) schema_guard_.confirm_policy(terms);

  Removal removal(*this, scope, transaction);
  const std::unique_ptr<DeleteAudit> audit =
      manner == Manner::rows && has_effects ? dialect.checks.begin_audit(removal) : nullptr;
  std::optional<RunChanges> changes = options_.exported ? options_.exported(removal, work) : work(removal);
  if (!changes) return std::nullopt;

  if (terms.reach == PredicateReach::anything && manner != Manner::table) {
    if (const auto problem = dialect.checks.expose_hidden_rows(session, table_, *terms.reach)) throw Blocked(*problem);
  }
  if (manner == Manner::rows) schema_guard_.confirm(session, has_effects);
  if (audit) audit->confirm(removal, *changes);
  if (removal.changed_before_archiving) {
    throw Blocked({fmt::format("a trigger changes rows of {} when their dependents go, so its archive would not hold "
                               "them as they were; the batch was rolled back",
                               to_string(*removal.changed_before_archiving)),
                   "have the trigger do nothing in the sessions of ebbkeep's user"});
  }
  if (changed_anything(*changes) && !removal.logged_) session.db.run(removal.take_history_sql(session, *changes));
  transaction.commit();
  return changes;
}

}  // namespace ebbkeep::retention
