#include "tests/support/purging.h"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>

namespace ebbkeep::test {

void on_both_engines(const std::function<void(Site&)>& check) {
  for (const Backend backend : engines()) {
    Site site(backend);
    check(site);
  }
}

std::string up(const std::string& parent, const std::string& rule, const std::string& column) {
  return fmt::format(", {0} bigint, FOREIGN KEY ({0}) REFERENCES {1} (id) ON DELETE {2}", column, parent, rule);
}

std::string ids(Site& site, const std::string& from_where) {
  std::string text = site.text("SELECT id FROM " + from_where + " ORDER BY id");
  std::ranges::replace(text, '\n', ' ');
  return text;
}

void after_delete(Site& site, const std::string& name, const std::string& table, const std::string& statement) {
  site.sql(
      site.mysql()
          ? fmt::format("CREATE TRIGGER {} AFTER DELETE ON {} FOR EACH ROW {}", name, table, statement)
          : fmt::format("CREATE FUNCTION {0}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {2}; RETURN NULL; END $$;"
                        "CREATE TRIGGER {0} AFTER DELETE ON {1} FOR EACH ROW EXECUTE FUNCTION {0}()",
                        name, table, statement));
}

std::string no_pad_collation(Site& site) {
  return site.text("SELECT IF(version() LIKE '%MariaDB%', 'utf8mb4_nopad_bin', 'utf8mb4_0900_bin')");
}

bool someone_waits(Site& site) {
  return site.count("pg_locks JOIN pg_stat_activity USING (pid) WHERE datname = current_database() AND NOT granted") >
         0;
}

std::string refusal(const Site& site, const std::string& table) {
  const Outcome outcome = site.ebbkeep({"purge", "--all", "--table", table});
  if (outcome.status != 1) throw std::runtime_error("the purge was not refused: " + outcome.out + outcome.err);
  return outcome.out + outcome.err;
}

}  // namespace ebbkeep::test
