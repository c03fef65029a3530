#include "drivers/retention/gate.h"

#include <algorithm>
#include <utility>

#include "core/plan/mechanism.h"
#include "drivers/pause/pause.h"
#include "drivers/retention/declaration_check.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/refusal.h"
#include "drivers/state/cluster_gate.h"
#include "drivers/state/records.h"

namespace ebbkeep::retention {

std::variant<ExpirySql, Problem> Gate::open(Session& session, Transaction& transaction) {
  if (const auto hold = await_gate_in_cluster(session, table_.relation.name)) throw Held(*hold);
  if (lock_gate_in_cluster(session, transaction, table_.relation.name) && latest()) {
    // A pause from another node may have arrived since the batch looked. The first opening removes nothing.
    if (const auto hold = hold_of(read_pauses(session, server_), {table_.relation.name})) throw Held(*hold);
  }
  const std::optional<RecordEntry> entry = lock_entry(session, table_.relation.name);
  if (entry && entry->record.converting && !during_copy_) {
    return Problem{"an online conversion or a reclaim is under way",
                   "finish it with ebbkeep ensure --online or ebbkeep reclaim, or abandon it with ebbkeep cleanup"};
  }
  if (!entry || !entry->in_force) return common_expiry_sql(session, table_, {}, server_.now);
  const Expiry in_force = at_least_the_job(table_, entry->in_force).value();

  std::unique_lock lock(mutex_);
  if (!terms_ || std::ranges::count(policies_, in_force) == 0) {
    std::vector<Expiry> policies = policies_;
    policies.push_back(in_force);
    auto common = common_expiry_sql(session, table_, policies, server_.now);
    if (std::holds_alternative<Problem>(common)) return common;
    if (const std::optional<Problem> problem = check_once(session)) return *problem;
    policies_ = std::move(policies);
    terms_ = std::get<ExpirySql>(std::move(common));
  }
  ExpirySql terms = *terms_;
  lock.unlock();
  if (terms.reach) {
    if (const auto problem = dialect_of(session).checks.expose_hidden_rows(session, table_, *terms.reach))
      return *problem;
  }
  return terms;
}

ExpirySql Gate::require(Session& session, Transaction& transaction) {
  auto opened = open(session, transaction);
  if (const auto* problem = std::get_if<Problem>(&opened)) throw Blocked(*problem);
  return std::get<ExpirySql>(std::move(opened));
}

std::optional<ExpirySql> Gate::latest() {
  const std::lock_guard lock(mutex_);
  return terms_;
}

std::optional<Problem> Gate::check_once(Session& session) {
  if (terms_) return std::nullopt;
  Questions questions;
  DeclarationCheck check;
  check_declaration(session, server_, table_, questions, check);
  questions.answer(session);
  questions.answer(session);
  if (check.busy) throw DatabaseError(Fault::lock_timeout, "", *check.busy);
  if (!check.problems.empty()) return check.problems.front();
  unit_borne_out_ = check.unit_borne_out;
  return check.unconfirmed_unit;
}

void Gate::remember_unit(Session& session) {
  if (std::exchange(unit_borne_out_, false)) session.db.run(confirm_unit_sql(session, table_));
}

}  // namespace ebbkeep::retention
