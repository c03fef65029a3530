#include "drivers/retention/declaration_check.h"

#include <fmt/core.h>

#include "drivers/db/time_sql.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/epoch_unit.h"
#include "drivers/retention/expiry_sql.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

using retention::dialect_of;

constexpr int first_format_with_units = 3;

/// Whether the answer can be used. If not, `check` says why.
bool answered(const Answer& answer, std::string_view failure, DeclarationCheck& check) {
  if (!answer.error) return true;
  if (answer.busy) {
    check.busy = fmt::format("{}: {}", failure, *answer.error);
    return false;
  }
  const bool hidden = answer.error->find("row-level security") != std::string::npos;
  check.problems.push_back(
      {fmt::format("{}: {}", failure, *answer.error),
       hidden ? "it would miss the rows hidden from ebbkeep, so read them through a view of their owner's"
              : "correct it"});
  return false;
}

/// NOW() is the session's wall time, which need not be that of the columns that it is compared with.
void check_clock(Session& session, const Server& server, const Table& table, const std::string& key,
                 DeclarationCheck& check) {
  const retention::SchemaChecks& checks = dialect_of(session).checks;
  const std::optional<std::string>& zone = table.declared.expiry.time.zone;
  for (const Instant instant : {server.now, server.now - std::chrono::days{182}}) {
    if (checks.session_offset(session, instant) ==
        (zone ? zone_offset(*zone, instant) : server_offset(session, instant)))
      continue;
    return check.problems.push_back({fmt::format("{} reads the clock of ebbkeep's session, which is not in {}", key,
                                                 zone.value_or("the server's zone")),
                                     "say which is meant, as in " + checks.clock_in(zone.value_or(""))});
  }
}

void check_predicate(Session& session, const Server& server, const Table& table, const std::string& key,
                     const std::string& predicate, Questions& questions, DeclarationCheck& check) {
  if (compares_wall_clock(predicate, table.relation)) check_clock(session, server, table, key, check);
  const std::string misreading =
      dialect_of(session).checks.misreading_query(predicate_traits(predicate, table.relation));
  if (!misreading.empty()) {
    questions.ask(misreading, [key, &check](const Answer& setting) {
      if (!answered(setting, "the server's settings cannot be read", check) || setting.value.null()) return;
      check.problems.push_back(
          {fmt::format("{} may depend on the server's {}, which ebbkeep's sessions lack", key, setting.value.text()),
           "keep its result in a column, and name that instead"});
    });
  }
  questions.ask(
      dialect_of(session).checks.predicate_query(session, table.relation, predicate),
      [key, &check](const Answer& answer) {
        if (!answered(answer, key + " does not run", check) || answer.value.null() || answer.value.text() == "binary")
          return;
        check.problems.push_back({key + " gives text, which the server would not read as true or false",
                                  "compare it with a value, as in hold = 'Y'"});
      });
}

void check_format(Session& session, const Table& table, const TimeColumn& time, Questions& questions,
                  DeclarationCheck& check) {
  const std::string query = fmt::format("SELECT 100.0 * count(CASE WHEN {} THEN 1 END) / nullif(count(*), 0) FROM {} s",
                                        dated_sql(session.db.dialect(), time, "v"),
                                        dialect_of(session).checks.sample_values(session, table.relation, time));
  questions.ask(query, [time, &check](const Answer& percent) {
    constexpr double few = 25;
    if (!answered(percent, "its times cannot be sampled", check) || percent.value.null()) return;
    check.unit_borne_out = percent.value.real() >= few;
    if (check.unit_borne_out) return;
    check.problems.push_back({fmt::format(R"(only {:.0f}% of a sample of {} fits time_format = "{}")",
                                          percent.value.real(), time.name, format_name(time.kind)),
                              "correct time_format or time_column"});
  });
}

void check_unit(Session& session, const Server& server, const Table& table, const TimeColumn& time,
                Questions& questions, DeclarationCheck& check) {
  questions.ask(unit_query(session, table.relation, time), [&, time](const Answer& typical) {
    if (!answered(typical, "its times cannot be sampled", check)) return;
    const std::optional<Problem> problem = implausible_unit(time, typical.value);
    if (!problem) return;
    check.problems.push_back(*problem);
    suggest_unit(session, server, table.relation, time, typical.value, questions,
                 [&check, place = check.problems.size() - 1](TimeUnit unit) {
                   check.problems[place].remedy =
                       fmt::format(R"(its values look like time_unit = "{}")", to_string(unit));
                 });
  });
}

void check_confirmation(Session& session, const Server& server, const Table& table, const TimeColumn& time,
                        Questions& questions, DeclarationCheck& check) {
  const auto ask_rows = [&, time] {
    // Once it has fitted, it is no fault that only the rows which do not are left.
    if (time.format) check_format(session, table, time, questions, check);
    if (!time.unit && time.kind != TimeKind::snowflake) return;
    questions.ask(recent_row_query(session, table.relation, time, server.now), [time, &check](const Answer& recent) {
      if (!answered(recent, "its times cannot be sampled", check) || recent.value.null()) return;
      check.unit_borne_out = recent.value.flag();
      if (check.unit_borne_out) return;
      check.unconfirmed_unit = {fmt::format("as it is declared, no value of {} is within a year of now", time.name),
                                fmt::format("if {} is right all the same, run: ebbkeep ensure --fix",
                                            time.unit ? "time_unit" : "time_origin")};
    });
  };
  if (server.format < first_format_with_units) return ask_rows();
  questions.ask(fmt::format("SELECT 1 FROM {} WHERE {} AND time_column = {} AND time_unit = {}",
                            session.own("confirmed_units"), key_sql(session, table.relation.name),
                            session.db.literal(time.name), session.db.literal(stored_unit(table.declared.expiry.time))),
                [ask_rows](const Answer& confirmed) {
                  if (confirmed.value.null()) ask_rows();
                });
}

/// Citus refuses a DELETE whose condition its workers could judge otherwise than the coordinator does.
void check_on_shards(Session& session, const Server& server, const Table& table, Questions& questions,
                     DeclarationCheck& check) {
  const ExpirySql terms = expiry_sql(session, table, table.declared.expiry, server.now);
  if (terms.reads_other_rows()) return;  // That is refused for want of row locks.
  questions.ask(fmt::format("EXPLAIN DELETE FROM {} WHERE {}", session.db.quote(table.relation.name), terms.expired),
                [&check](const Answer& answer) {
                  if (!answer.error || answer.error->find("functions") == std::string::npos || !check.problems.empty())
                    return;
                  check.problems.push_back({"Citus cannot delete by its conditions: " + *answer.error,
                                            "use only IMMUTABLE functions, as in (at AT TIME ZONE 'UTC')::date"});
                });
}

}  // namespace

void check_declaration(Session& session, const Server& server, const Table& table, Questions& questions,
                       DeclarationCheck& check) {
  const Expiry& expiry = table.declared.expiry;
  const TimeColumn time = table.time().value();
  if (time.unit) check_unit(session, server, table, time, questions, check);
  if (!expiry.retention) return;
  // An aggregate's buckets have the unit of its source.
  if ((time.unit || time.format) && !table.declared.of_aggregate) {
    check_confirmation(session, server, table, time, questions, check);
  }
  if (expiry.keep_where) check_predicate(session, server, table, "keep_where", *expiry.keep_where, questions, check);
  for (std::size_t i = 0; i < expiry.rules.size(); ++i) {
    check_predicate(session, server, table, fmt::format("rule {}", i + 1), expiry.rules[i].where, questions, check);
  }
  if (expiry.retention_from) {
    check_predicate(session, server, table, "retention_from", fmt::format("({}\n) * 1.0 > 0", *expiry.retention_from),
                    questions, check);
  }
  if (table.relation.distributed && table.relation.rights.remove)
    check_on_shards(session, server, table, questions, check);
}

std::string confirm_unit_sql(const Session& session, const Table& table) {
  const TimeDeclaration& time = table.declared.expiry.time;
  return upsert_sql(session, "confirmed_units", 2,
                    {{"schema_name", session.db.literal(table.relation.name.schema)},
                     {"table_name", session.db.literal(table.relation.name.name)},
                     {"time_column", session.db.literal(time.column)},
                     {"time_unit", session.db.literal(stored_unit(time))}});
}

}  // namespace ebbkeep
