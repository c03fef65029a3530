#include "drivers/db/probe.h"

#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace ebbkeep {

std::vector<Answer> probe(Session& session, const std::vector<std::string>& queries) {
  if (queries.empty()) return {};
  return for_dialect(session.db.dialect(), postgres::answer_probes, mysql::answer_probes)(session.db, queries);
}

std::string estimate_query(const Session& session, std::string_view from_where, bool distributed) {
  if (distributed)
    return fmt::format("SET LOCAL citus.explain_all_tasks = on; EXPLAIN (FORMAT JSON) SELECT 1 FROM {}", from_where);
  return session.sql().explain(fmt::format("SELECT 1 FROM {}", from_where));
}

// PostgreSQL's first line ends `(cost=0.00..1.00 rows=42 width=4)`.
std::int64_t estimated_rows(const Answer& answer) {
  if (answer.value.null()) return 0;
  const std::string& text = answer.value.text();
  if (text.starts_with('[')) {
    using Pointer = nlohmann::json::json_pointer;
    const nlohmann::json plan = nlohmann::json::parse(text).at(0);
    std::int64_t rows = 0;
    for (const auto& task : plan.value(Pointer("/Plan/Distributed Query/Job/Tasks"), nlohmann::json::array()))
      rows += task.value(Pointer("/Remote Plan/0/0/Plan/Plan Rows"), std::int64_t{0});
    return rows;
  }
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
