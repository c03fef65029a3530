#include "tests/support/backup.h"

#include "core/text/text.h"

namespace ebbkeep::test {
namespace {

using Words = std::vector<std::string>;

Words mysql_command(const std::string& program, const Site& site, const std::string& role) {
  return {mysql_program(program),
          "--no-defaults",
          "--host=127.0.0.1",
          "--user=" + role,
          "--port=" + parse_endpoint(site.url()).settings.at("port"),
          site.database()};
}

}  // namespace

std::string url_as(const Site& site, const std::string& role) {
  const std::string superuser = site.mysql() ? "root" : "postgres";
  return replace_all(site.url(), "//" + site.user() + "@", "//" + (role.empty() ? superuser : role) + "@");
}

Outcome dump(const Site& site, const std::string& role, const Words& options) {
  Words command{postgres_program("pg_dump"), "--dbname=" + url_as(site, role)};
  if (site.mysql()) {
    command = mysql_command("mysqldump", site, role);
    command.insert(command.end(), {"--single-transaction", "--no-tablespaces", "--loose-set-gtid-purged=OFF"});
  }
  command.insert(command.end(), options.begin(), options.end());
  return run_program({.command = command});
}

void restore(Site& site, const std::string& dump) {
  const bool timescale = site.backend() == Backend::timescale || site.backend() == Backend::apache;
  if (timescale) site.admin("SELECT timescaledb_pre_restore()");
  must_run({.command = site.mysql() ? mysql_command("mysql", site, "root")
                                    : Words{postgres_program("psql"), "-Xq", "-vON_ERROR_STOP=1", url_as(site, "")},
            .input = dump});
  if (timescale) site.admin("SELECT timescaledb_post_restore()");
  site.reconnect();
}

}  // namespace ebbkeep::test
