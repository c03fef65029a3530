#include "drivers/retention/gate.h"

#include <utility>

#include <fmt/core.h>

#include "core/model/expiry.h"
#include "core/plan/mechanism.h"
#include "drivers/db/time_sql.h"
#include "drivers/retention/epoch_unit.h"
#include "drivers/retention/keep_where.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

std::string predicate(const Session& session, const TimeColumn& time, const Expiry& expiry, std::string_view bound) {
  const std::string column = session.db.quote(time.name);
  std::string sql = fmt::format("{} < {}", column, bound);
  if (time.is_epoch() || !session.postgres()) sql += " AND " + dated_sql(session.db.dialect(), time, column);
  if (expiry.keep_where) sql += fmt::format(" AND ({}\n) IS NOT TRUE", *expiry.keep_where);
  return "(" + sql + ")";
}

}  // namespace

std::string expired_sql(Session& session, const TimeColumn& time, const Expiry& expiry, Instant cutoff) {
  return predicate(session, time, expiry, cutoff_literal(session, time, cutoff));
}

std::variant<Permit, Problem> Gate::open(Session& session, Transaction& /*transaction*/) {
  const std::optional<TimeColumn> time = table_.time();
  if (!time) return Problem{"its time column is missing or has the wrong type", "run: ebbkeep ensure --dry-run"};
  const std::optional<RecordEntry> entry = lock_entry(session, table_.relation.name);
  if (entry && entry->record.converting) {
    return Problem{"an online conversion is under way",
                   "finish it with ebbkeep ensure --online, or abandon it with ebbkeep cleanup"};
  }
  const auto common =
      common_expiry(table_.declared.expiry,
                    entry && entry->in_force ? at_least_the_job(table_, entry->in_force) : std::nullopt, now_);
  if (const auto* problem = std::get_if<Problem>(&common)) return *problem;

  // A function in `keep_where` may read rows that a policy hides. This way the server raises instead.
  const bool secured = table_.relation.row_security || (table_.archive && table_.archive->row_security);
  if (session.postgres() && std::get<Expiry>(common).keep_where && !secured)
    session.db.run("SET LOCAL row_security = off");

  Permit permit;
  permit.expiry_ = std::get<Expiry>(common);
  if (last_) {
    if (permit.expiry_ == granted_) return *last_;
    // What the run has been told to keep stays kept.
    const auto narrowed = common_expiry(permit.expiry_, last_->expiry_, now_);
    if (const auto* problem = std::get_if<Problem>(&narrowed)) return *problem;
    granted_ = std::exchange(permit.expiry_, std::get<Expiry>(narrowed));
  } else {
    if (const auto& keep_where = table_.declared.expiry.keep_where) {
      const Answer answer = probe(session, {keep_where_query(session, table_.relation, *keep_where)}).front();
      if (answer.busy) throw DatabaseError(Fault::lock_timeout, "", answer.error.value());
      if (const std::optional<Problem> problem = keep_where_flaw(answer)) return *problem;
    }
    if (time->is_epoch()) {
      const Value typical = session.db.value(unit_query(session, table_.relation, *time));
      if (const std::optional<Problem> problem = implausible_unit(*time, typical)) return *problem;
    }
    granted_ = permit.expiry_;
  }
  permit.cutoff_ = now_ - permit.expiry_.retention.value();
  permit.bound_ = cutoff_literal(session, *time, permit.cutoff_);
  permit.expired_ = predicate(session, *time, permit.expiry_, permit.bound_);
  last_ = permit;
  return permit;
}

}  // namespace ebbkeep
