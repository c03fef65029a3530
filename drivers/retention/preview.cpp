#include "drivers/retention/preview.h"

#include <map>
#include <set>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/retention/drop.h"
#include "drivers/retention/rowwise_delete.h"

namespace ebbkeep {
namespace {

using namespace retention;

/// Counts a part window by window, as a purge would go through it, so that no statement or snapshot lasts long.
void count_part(const Scope& scope, const References& references, const ExpiredIn& expired_in, PurgePreview& preview) {
  Connection& db = scope.session.db;
  const bool pins = references.any(&References::Link::pins);
  std::unique_ptr<Walk> walk;
  while (true) {
    const ReadScope reading(db);
    if (!walk) walk = choose_walk(scope);
    std::optional<Window> window = walk->next(scope, pins ? RowwiseDelete::most_rows : 10 * RowwiseDelete::most_rows);
    if (!window) return;
    if (window->first != 0) {  // That walk moves on only as rows go.
      window = Window{.undated = db.value("SELECT count(*) FROM " + scope.rows(scope.terms.undated)).integer()};
      walk.reset();
    }
    preview.undated_rows += window->undated;
    if (!window->empty) {
      const std::string rows = scope.rows(window->with(scope.terms.expired), window->index);
      const std::string pinned = pins ? find_pinned(scope, references, rows, expired_in, Check::forecast) : "";
      const Row counts = db.rows(fmt::format("SELECT count(*), count(CASE WHEN {} THEN 1 END) FROM {}",
                                             pinned.empty() ? "false" : pinned, rows))
                             .at(0);
      preview.expired_rows += counts[0].integer();
      preview.pinned_rows += counts[1].integer();
    }
    if (!walk) return;
    walk->advance();
  }
}

/// Each key that changes other rows, with the rows that it reaches by the shortest way there.
std::vector<Cascade> list_cascades(Session& session, const References& references, const std::string& expired) {
  Connection& db = session.db;
  const ReadScope reading(db);
  std::map<std::size_t, std::optional<std::string>> doomed{{0, expired}};
  std::vector<Cascade> cascades;
  for (const References::Link& link : references.links) {
    if (link.key.forbids() || link.self) continue;
    const std::optional<std::string>& parents = doomed.at(link.parent);
    std::optional<std::string> children;
    if (parents && link.key.child_readable) {
      children = fmt::format("({}) IN (SELECT {} FROM {} WHERE {})", quote_names(db.dialect(), link.key.child_columns),
                             quote_names(db.dialect(), link.key.parent_columns),
                             db.quote(references.nodes[link.parent].relation.name), *parents);
    }
    if (link.followed()) doomed.emplace(link.child, children);
    Cascade& cascade = cascades.emplace_back(Cascade{to_string(link.key.child), link.key.name, link.key.on_delete});
    if (children) {
      cascade.rows =
          db.value(fmt::format("SELECT count(*) FROM {} WHERE {}", db.quote(link.key.child), *children)).integer();
    }
  }
  return cascades;
}

void look(Session& session, const Server& server, const Table& table, PurgePreview& preview) {
  const auto expected = expected_expiry_sql(session, table, server.now);
  if (const auto* problem = std::get_if<Problem>(&expected)) throw Blocked(*problem);
  const ExpirySql& terms = std::get<ExpirySql>(expected);
  preview.cutoff = terms.cutoff;
  preview.archive = terms.expiry.archive_to;
  std::vector<Part> parts;
  {
    const ReadScope reading(session.db);
    parts = list_parts(session, server, table, terms);
    for (const Part& part : list_droppable(session, server, table, terms))
      preview.drops.push_back(to_string(part.name));
  }
  const References references = trace_references(session, server, table);
  const ExpiredIn expired_in = [&](const std::shared_ptr<const Table>& keeper) -> std::optional<std::string> {
    const auto own = expected_expiry_sql(session, *keeper, server.now);
    return std::holds_alternative<ExpirySql>(own) ? std::optional(std::get<ExpirySql>(own).expired) : std::nullopt;
  };
  const bool by_rows = mechanism(table, server) == Mechanism::engine;
  std::string reach = by_rows ? "" : "false";
  // Chunks that divide one range of times are all reached through the same condition.
  std::set<std::string> counted_parts;
  for (const Part& part : parts) {
    if (!part.holds_rows || !(by_rows || part.wholly_expired)) continue;
    if (!counted_parts.insert(part.from + part.filter).second) continue;
    if (!by_rows) reach = terms.column + " < " + part.upper;
    count_part({session, table, part, terms}, references, expired_in, preview);
  }
  preview.cascades = list_cascades(session, references, all_of({terms.expired, reach}));
}

}  // namespace

PurgePreview preview_purge(Session& session, const Catalog& catalog, const Table& table) {
  PurgePreview preview{.chunks = has_chunks(table), .note = left_alone(table, catalog.server)};
  if (preview.note) return preview;
  try {
    const std::vector<Problem> problems = defects(table, catalog.server);
    if (!problems.empty()) throw Blocked(problems.front());
    look(session, catalog.server, table, preview);
  } catch (const Blocked& blocked) {
    preview.blocked = blocked.problem();
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    preview.error = error.what();
  }
  return preview;
}

}  // namespace ebbkeep
