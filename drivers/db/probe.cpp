#include "drivers/db/probe.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

namespace ebbkeep {
namespace {

constexpr std::string_view mysql_explain = "EXPLAIN FORMAT=TRADITIONAL ";

std::vector<Answer> probe_postgres(Connection& db, const std::vector<std::string>& queries) {
  const ReadScope scope(db);
  // A role's statement timeout is meant for one query, not for the sum of them.
  const Value timeout = db.value(
      "SELECT was FROM (SELECT current_setting('statement_timeout') OFFSET 0) s (was), "
      "LATERAL (SELECT set_config('ebbkeep.probe', $1, true), set_config('statement_timeout', '0', true) "
      "WHERE was IS NOT NULL OFFSET 0) changed",
      {json_list(queries)});
  std::vector<Answer> answers;
  for (const std::string& coded : db.value(sql_file("db/postgres/probe.sql")).list()) {
    Answer& answer = answers.emplace_back();
    if (coded.front() == 'v') answer.value = coded.substr(1);
    if (coded.front() == 'e' || coded.front() == 'b') answer.error = coded.substr(1);
    answer.busy = coded.front() == 'b';
  }
  if (timeout.text() != "0") db.run("SET LOCAL statement_timeout = " + db.literal(timeout));
  return answers;
}

Value explained_rows(const Result& plan) {
  const auto field = [&](std::string_view name) {
    const auto at = std::find(plan.columns.begin(), plan.columns.end(), name);
    return at == plan.columns.end() ? Value() : plan.rows.at(0).at(static_cast<std::size_t>(at - plan.columns.begin()));
  };
  if (field("rows").null()) return 0;
  const double share = field("filtered").null() ? 1 : field("filtered").real() / 100;
  return static_cast<std::int64_t>(std::llround(field("rows").real() * share));
}

Answer probe_mysql(Connection& db, const std::string& query) {
  try {
    return {.value = query.starts_with(mysql_explain) ? explained_rows(db.run(query)) : db.value(query)};
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    return {.error = error.what(), .busy = error.fault() == Fault::lock_timeout};
  }
}

}  // namespace

std::vector<Answer> probe(Session& session, const std::vector<std::string>& queries) {
  if (queries.empty()) return {};
  if (session.postgres()) return probe_postgres(session.db, queries);
  std::vector<Answer> answers;
  answers.reserve(queries.size());
  for (const std::string& query : queries) answers.push_back(probe_mysql(session.db, query));
  return answers;
}

std::string estimate_query(const Session& session, std::string_view from_where) {
  return fmt::format("{}SELECT 1 FROM {}", session.postgres() ? "EXPLAIN " : mysql_explain, from_where);
}

// PostgreSQL's first line ends `(cost=0.00..1.00 rows=42 width=4)`.
std::int64_t estimated_rows(const Answer& answer) {
  if (answer.value.null()) return 0;
  const std::string& text = answer.value.text();
  const std::size_t at = text.rfind(" rows=");
  return std::stoll(at == std::string::npos ? text : text.substr(at + 6));
}

void Questions::ask(std::string query, Reader reader) {
  queries_.push_back(std::move(query));
  readers_.push_back(std::move(reader));
}

void Questions::answer(Session& session) {
  const std::vector<Reader> readers = std::exchange(readers_, {});
  const std::vector<Answer> answers = probe(session, std::exchange(queries_, {}));
  for (std::size_t i = 0; i < answers.size(); ++i) readers[i](answers[i]);
}

}  // namespace ebbkeep
