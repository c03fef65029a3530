#include "drivers/db/mysql/warnings.h"

namespace ebbkeep::mysql {

std::map<std::int64_t, std::string> value_warnings(Connection& db) {
  std::map<std::int64_t, std::string> found;
  const std::vector<Row> listed = db.rows("SHOW WARNINGS");
  if (db.value("SHOW COUNT(*) WARNINGS").integer() > std::ssize(listed))
    found[unlisted_warnings] = "the server gave more warnings than max_error_count lets it list";
  for (const Row& row : listed) {
    const std::int64_t code = row["Code"].integer();
    if (row["Level"].text() != "Note" && code != 1287 && code != 1681) found.emplace(code, row["Message"].text());
  }
  return found;
}

}  // namespace ebbkeep::mysql
