#include "drivers/db/probe.h"

#include <fmt/core.h>

#include "drivers/db/postgres/open_path.h"

namespace ebbkeep::postgres {

std::vector<Answer> answer_probes(Connection& db, const std::vector<std::string>& queries) {
  const ReadScope scope(db);
  // A role's statement timeout is meant for one query, not for the sum of them.
  const Value timeout = db.value("SHOW statement_timeout");
  if (timeout.text() != "0") db.run("SET LOCAL statement_timeout = 0");
  // The queries are part of the text, where the connection sees which functions they call.
  const std::string sql = fmt::format("SELECT set_config('ebbkeep.probe', {}, true);\n{}",
                                      db.literal(json_list(qualified(db, queries))), sql_file("db/postgres/probe.sql"));
  std::vector<Answer> answers;
  for (const std::string& coded : db.value(sql).list()) {
    Answer& answer = answers.emplace_back();
    if (coded.front() == 'v') answer.value = coded.substr(1);
    if (coded.front() == 'e' || coded.front() == 'b') answer.error = coded.substr(1);
    answer.busy = coded.front() == 'b';
  }
  if (timeout.text() != "0") db.run("SET LOCAL statement_timeout = " + db.literal(timeout));
  return answers;
}

}  // namespace ebbkeep::postgres
