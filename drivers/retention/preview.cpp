#include "drivers/retention/preview.h"

#include <map>
#include <set>

#include <fmt/core.h>

#include "core/model/expiry.h"
#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/db/probe.h"
#include "drivers/retention/pins.h"
#include "drivers/retention/rowwise_delete.h"

namespace ebbkeep {
namespace {

using namespace retention;

/// Counts a part window by window, as a purge would go through it, so that no statement or snapshot lasts long.
void count_part(const Scope& scope, const References& references, const ExpiredIn& expired_in, PurgePreview& preview,
                std::int64_t most_windows = INT64_MAX) {
  Connection& db = scope.session.db;
  const bool pins = references.any(&References::Link::pins);
  std::unique_ptr<Walk> walk;
  for (std::int64_t windows = 0; windows < most_windows; ++windows) {
    const ReadScope reading(db);
    if (!walk) walk = dialect_of(scope.session).rows.choose_walk(scope);
    std::optional<Window> window = walk->next(scope, pins ? most_rowwise_rows : 10 * most_rowwise_rows);
    if (!window) return;
    if (window->first != 0) {  // That walk moves on only as rows go.
      window = Window{.undated = db.value("SELECT count(*) FROM " + scope.rows(scope.terms.undated)).integer()};
      walk.reset();
    }
    preview.undated_rows += window->undated;
    if (!window->empty) {
      const std::string rows = scope.rows(window->with(scope.terms.expired), window->index);
      auto [pinned, causes] = pins ? find_pinned(scope, references, rows, expired_in, Check::forecast) : Pinned{};
      preview.pins.merge(causes);
      const Row counts = db.rows(fmt::format("SELECT count(*), count(CASE WHEN {} THEN 1 END) FROM {}",
                                             pinned.empty() ? "false" : pinned, rows))
                             .at(0);
      if (preview.expired_rows > 0 && references.any(&References::Link::self)) preview.pinned_at_least = true;
      preview.expired_rows += counts[0].integer();
      preview.pinned_rows += counts[1].integer();
    }
    if (!walk) return;
    walk->advance();
  }
}

/// Each key that changes other rows, with the rows that it reaches by the shortest way there.
std::vector<Cascade> list_cascades(Session& session, const References& references, const std::string& expired,
                                   bool count = true) {
  Connection& db = session.db;
  std::map<std::size_t, std::optional<std::string>> doomed{{0, expired}};
  std::vector<Cascade> cascades;
  for (const References::Link& link : references.links) {
    if (!link.changes_children()) continue;
    const std::optional<std::string>& parents = doomed.at(link.parent);
    std::optional<std::string> children;
    if (parents && link.key.child_readable) {
      children = fmt::format("({}) IN (SELECT {} FROM {} WHERE {})", quote_names(db.dialect(), link.key.child_columns),
                             quote_names(db.dialect(), link.key.parent_columns),
                             db.quote(references.nodes[link.parent].relation.name), *parents);
    }
    if (link.followed()) doomed.emplace(link.child, children);
    Cascade& cascade = cascades.emplace_back(Cascade{to_string(link.key.child), link.key.name,
                                                     link.unlinked ? "unlink"
                                                     : link.listed ? "delete_with"
                                                                   : link.key.on_delete});
    if (!children || !count) continue;
    const std::string query = fmt::format("SELECT count(*) FROM {} WHERE {}", db.quote(link.key.child), *children);
    cascade.rows = probe(session, {query}).front().value.maybe_integer();
  }
  return cascades;
}

ExpiredIn forecast_expiry(Session& session, const Server& server) {
  return [&](const std::shared_ptr<const Table>& keeper) -> std::optional<std::string> {
    const auto own = expected_expiry_sql(session, *keeper, server.now);
    return std::holds_alternative<ExpirySql>(own) ? std::optional(std::get<ExpirySql>(own).expired) : std::nullopt;
  };
}

void look(Session& session, const Server& server, const Table& table, SchemaSurvey& survey, PurgePreview& preview) {
  const auto expected = expected_expiry_sql(session, table, server.now);
  if (const auto* problem = std::get_if<Problem>(&expected)) throw Blocked(*problem);
  const auto& terms = std::get<ExpirySql>(expected);
  preview.cutoff = terms.cutoff;
  preview.archive = terms.expiry.archive_to;
  const std::vector<Part> parts = list_parts(session, server, table, terms);
  for (const Part& part : parts_to_drop(table, parts)) preview.drops.push_back(to_string(part.name));
  const References references = trace_references(session, server, table, terms, survey);
  const bool by_rows = mechanism(table, server) == Mechanism::engine;
  std::string reach = by_rows ? "" : "false";
  // Chunks that divide one range of times are all reached through the same condition.
  std::set<std::string> counted_parts;
  for (const Part& part : parts_to_delete_from(session, server, table, terms, parts)) {
    if (!counted_parts.insert(part.from + part.filter).second) continue;
    if (!by_rows) reach = terms.column + " < " + part.upper;
    count_part({session, server, table, part, terms}, references, forecast_expiry(session, server), preview);
  }
  preview.pinned_at_least = preview.pinned_at_least && preview.pinned_rows > 0;
  preview.cascades = list_cascades(session, references, all_of({terms.expired, reach}));
  if (const std::optional<Problem> problem = unknown_storage(parts)) throw Blocked(*problem);
}

/// Each row counts under the rule that decides its period.
std::vector<Consequence> count_rules(Session& session, const Table& table, const ExpirySql& terms, bool count) {
  const std::vector<RetentionRule> rules = longest_first(terms.expiry.rules, terms);
  if (rules.empty()) return {};
  std::vector<Consequence> consequences;
  std::vector<std::string> queries;
  std::string undecided = terms.expired;
  const auto add = [&](const std::string& what, const std::string& where) {
    consequences.push_back({what});
    queries.push_back(fmt::format("SELECT count(*) FROM {} WHERE {}", session.db.quote(table.relation.name), where));
  };
  for (const auto& [where, retention] : rules) {
    add(fmt::format("expires by the rule {} ({})", where, period_text(retention)),
        fmt::format("{} AND ({}\n)", undecided, where));
    undecided += fmt::format(" AND ({}\n) IS NOT TRUE", where);
  }
  add(fmt::format("expires by no rule ({})", period_text(terms.expiry.unmatched)), undecided);
  const std::vector<Answer> answers = probe(session, count ? queries : std::vector<std::string>{});
  for (std::size_t i = 0; i < answers.size(); ++i) consequences[i].rows = answers[i].value.maybe_integer();
  return consequences;
}

}  // namespace

PurgePreview preview_purge(Session& session, const Catalog& catalog, const Table& table, SchemaSurvey& survey) {
  PurgePreview preview{.chunks = has_chunks(table), .note = left_alone(session, table, catalog.server)};
  if (preview.note) return preview;
  try {
    const std::vector<Problem> problems = defects(table, catalog.server);
    if (!problems.empty()) throw Blocked(problems.front());
    look(session, catalog.server, table, survey, preview);
  } catch (const Blocked& blocked) {
    preview.blocked = blocked.problem();
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    preview.error = error.what();
  }
  return preview;
}

std::set<Pin> sample_pins(Session& session, const Catalog& catalog, const Table& table, SchemaSurvey& survey) {
  constexpr std::int64_t most_windows = 3;
  const Server& server = catalog.server;
  if (left_alone(session, table, server) || !defects(table, server).empty()) return {};
  const auto expected = expected_expiry_sql(session, table, server.now);
  const auto* const terms = std::get_if<ExpirySql>(&expected);
  PurgePreview preview;
  try {
    const References references =
        terms == nullptr ? References{} : trace_references(session, server, table, *terms, survey);
    if (!references.any(&References::Link::pins)) return {};
    for (const Part& part :
         parts_to_delete_from(session, server, table, *terms, list_parts(session, server, table, *terms))) {
      if (preview.expired_rows == 0)
        count_part({session, server, table, part, *terms}, references, forecast_expiry(session, server), preview,
                   most_windows);
    }
  } catch (const Blocked&) {
    return {};
  }
  return preview.pins;
}

std::optional<Problem> dependents_problem(Session& session, const Server& server, const Table& table,
                                          SchemaSurvey& survey) {
  const Expiry& expiry = table.declared.expiry;
  if (!expiry.retention || (!expiry.archive_to && expiry.delete_with.empty() && expiry.unlink.empty()))
    return std::nullopt;
  try {
    trace_references(session, server, table, expiry_sql(session, table, expiry, server.now), survey);
  } catch (const Blocked& blocked) {
    return blocked.problem();
  }
  return std::nullopt;
}

std::vector<Consequence> retention_consequences(Session& session, const Server& server, const Table& table,
                                                SchemaSurvey& survey, bool count) {
  if (!table.declared.expiry.retention) return {};
  const ExpirySql terms = expiry_sql(session, table, table.declared.expiry, server.now);
  std::vector<Consequence> consequences = count_rules(session, table, terms, count);
  try {
    for (const Cascade& each :
         list_cascades(session, trace_references(session, server, table, terms, survey), terms.expired, count)) {
      consequences.push_back({fmt::format("{} {} ({})", each.deletes() ? "deletes from" : "updates", each.table,
                                          each.constraint.empty() ? each.action : each.constraint),
                              each.rows});
    }
  } catch (const Blocked& blocked) {
    consequences.push_back({"is blocked: " + to_string(blocked.problem())});
  }
  return consequences;
}

}  // namespace ebbkeep
