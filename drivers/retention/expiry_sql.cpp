#include "drivers/retention/expiry_sql.h"

#include <fmt/core.h>

#include "core/model/expiry.h"
#include "core/plan/mechanism.h"
#include "core/text/text.h"
#include "drivers/db/time_sql.h"

namespace ebbkeep::retention {
namespace {

std::string undated_sql(const Session& session, const Table& table, const TimeColumn& time) {
  const std::string column = session.db.quote(time.name);
  std::vector<std::string> cases;
  if (!table.relation.column(time.name)->not_null) cases.push_back(column + " IS NULL");
  if (time.is_epoch()) {
    cases.push_back(column + " = 0");
  } else if (!session.postgres()) {
    cases.push_back(column + (time.kind == TimeKind::instant ? " < '1970-01-01 00:00:01'" : " < '0001-01-01'"));
  }
  return cases.empty() ? "" : "(" + join(cases, " OR ") + ")";
}

ExpirySql common_terms(const Session& session, const Table& table, const Expiry& expiry, Instant cutoff) {
  const TimeColumn time = table.time().value();
  return {.time = time,
          .expiry = expiry,
          .cutoff = cutoff,
          .column = session.db.quote(time.name),
          .undated = undated_sql(session, table, time)};
}

}  // namespace

ExpirySql expiry_sql(Session& session, const Table& table, const Expiry& expiry, Instant now) {
  ExpirySql terms = common_terms(session, table, expiry, now - expiry.retention.value());
  terms.bound = cutoff_literal(session, terms.time, terms.cutoff);
  terms.expired = expired_sql(session, terms.time, expiry, terms.cutoff);
  return terms;
}

ExpirySql expiry_sql(const Session& session, const Table& table, const Permit& permit) {
  ExpirySql terms = common_terms(session, table, permit.expiry(), permit.cutoff());
  terms.bound = permit.bound();
  terms.expired = permit.expired();
  return terms;
}

std::variant<ExpirySql, Problem> expected_expiry_sql(Session& session, const Table& table, Instant now) {
  const Expiry& declared = table.declared.expiry;
  const auto common = common_expiry(declared, at_least_the_job(table, table.in_force).value_or(declared), now);
  if (const auto* problem = std::get_if<Problem>(&common)) return *problem;
  return expiry_sql(session, table, std::get<Expiry>(common), now);
}

Permit require_permit(Session& session, Gate& gate, Transaction& transaction) {
  auto opened = gate.open(session, transaction);
  if (const auto* problem = std::get_if<Problem>(&opened)) throw Blocked(*problem);
  return std::get<Permit>(std::move(opened));
}

bool met_lock(const DatabaseError& error) {
  return error.fault() == Fault::lock_timeout || error.fault() == Fault::conflict;
}

bool may_lock_rows(const Session& session, const Rights& rights) {
  return rights.update || (!session.postgres() && rights.remove);
}

std::string all_of(std::initializer_list<std::string_view> conditions) {
  std::string sql;
  for (const std::string_view condition : conditions) {
    if (!condition.empty()) sql.append(sql.empty() ? "" : " AND ").append(condition);
  }
  return sql.empty() ? "true" : sql;
}

std::string unindexed(std::string_view condition) {
  return fmt::format("({}) IS TRUE", condition);
}

}  // namespace ebbkeep::retention
