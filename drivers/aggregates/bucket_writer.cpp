#include "drivers/aggregates/bucket_writer.h"

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "drivers/aggregates/dialect.h"
#include "drivers/aggregates/statements.h"
#include "drivers/db/owner_rights.h"
#include "drivers/db/postgres/owner_functions.h"

namespace ebbkeep {
namespace {

constexpr int first_version_with_force = 21800;
constexpr int first_version_that_batches = 22800;

}  // namespace

std::optional<std::int64_t> BucketWriter::write(Span span, Recompute scope) {
  if (aggregate_.form() == Form::rollup) return write_rollup(span);
  write_continuous(span, scope);
  return std::nullopt;
}

bool BucketWriter::up_to_date(Span span) const {
  const AggregateDefinition* const definition = aggregate_.made();
  if (definition == nullptr) return false;
  const std::string checksum = dialect_of(session_).checksum(result_columns(*definition));
  const std::string stored = fmt::format("SELECT {} FROM {} WHERE {}", checksum,
                                         session_.db.quote(aggregate_.relation.name), clock_.within("bucket", span));
  const std::string fresh = fmt::format("SELECT {} FROM ({}) fresh", checksum,
                                        rollup_query(session_, *definition, clock_, aggregate_.source.relation, span));
  return session_.db.value("SELECT " + session_.sql().same("(" + stored + ")", "(" + fresh + ")")).flag();
}

std::int64_t BucketWriter::write_rollup(Span span) {
  Connection& db = session_.db;
  const AggregateDefinition& definition = *aggregate_.made();
  const std::string table = db.quote(aggregate_.relation.name);
  if (!aggregate_.relation.rights.sees_every_row)
    throw std::runtime_error(to_string(hidden_rows(aggregate_.relation, "CURRENT_USER")));
  const OwnerRights owner(db, server_, aggregate_.relation, Access::write);
  const std::string old_rows = fmt::format("{} WHERE {}", table, clock_.within("bucket", span));
  owner.run("DELETE FROM " + old_rows);
  if (!db.rows(fmt::format("SELECT 1 FROM {} LIMIT 1", old_rows)).empty()) {
    throw std::runtime_error("a policy, a trigger or a rule keeps its old rows from being deleted; remove that");
  }
  const std::string query = rollup_query(session_, definition, clock_, aggregate_.source.relation, span);
  return owner.run(
      fmt::format("INSERT INTO {} ({})\n  {}", table, quote_names(db.dialect(), result_columns(definition)), query));
}

void BucketWriter::write_continuous(Span span, Recompute scope) {
  Connection& db = session_.db;
  postgres::refuse_owner_functions(db, server_, aggregate_.storage, postgres::Upkeep::refresh);
  std::string options;
  const bool log_suffices = scope == Recompute::logged && aggregate_.fixed_buckets && grid_.width.months == 0;
  if (!log_suffices && server_.timescale_version >= first_version_with_force) options = ", force => true";
  // The span is one step already, and the server's own batches can skip buckets.
  if (server_.timescale_version >= first_version_that_batches) options += R"(, options => '{"buckets_per_batch": 0}')";
  if (grid_.zone) {
    // Where clocks change at midnight, the server may start a day an hour from ours. It trims to whole buckets.
    constexpr std::chrono::hours slack{2};
    span = {span.from - slack, span.to + slack};
  }
  try {
    db.run(fmt::format("CALL refresh_continuous_aggregate({0}, CAST({1} AS {3}), CAST({2} AS {3}){4})",
                       db.literal(db.quote(aggregate_.relation.name)), clock_.literal(span.from),
                       clock_.literal(span.to), clock_.bucket_type(grid_), options));
  } catch (const DatabaseError& error) {
    // Only the server knows where the buckets of someone else's aggregate start, and so whether the span holds one.
    const bool no_bucket = std::string_view(error.what()).find("refresh window too small") != std::string_view::npos;
    if (grid_.aligned || !no_bucket) throw;
  }
}

}  // namespace ebbkeep
