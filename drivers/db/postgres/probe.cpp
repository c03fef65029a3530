#include "drivers/db/probe.h"

namespace ebbkeep::postgres {

std::vector<Answer> answer_probes(Connection& db, const std::vector<std::string>& queries) {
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

}  // namespace ebbkeep::postgres
