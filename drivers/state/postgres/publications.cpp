#include "drivers/state/publications.h"

#include <fmt/core.h>

namespace ebbkeep {

std::optional<Problem> publication_problem(Session& session, std::string_view schema) {
  if (!session.postgres() || session.config.subscribers_ready) return std::nullopt;
  Connection& db = session.db;
  // Publications of a schema came with PostgreSQL 15.
  const std::vector<Row> publications = db.rows(
      "SELECT oid, pubname, puballtables, current_setting('server_version_num')::integer >= 150000 AS by_schema "
      "FROM pg_publication ORDER BY pubname");
  for (const Row& row : publications) {
    const bool covers =
        row["puballtables"].flag() ||
        (row["by_schema"].flag() && db.value("SELECT true FROM pg_publication_namespace JOIN pg_namespace n ON "
                                             "n.oid = pnnspid WHERE pnpubid = $1 AND nspname = $2",
                                             {row["oid"], schema})
                                        .flag());
    if (!covers) continue;
    return Problem{
        fmt::format(
            "the publication {} takes in every new table of the schema {}, and a subscriber that lacks one stops",
            row["pubname"].text(), schema),
        "create the tables on each subscriber, then set subscribers_ready = true under [database]"};
  }
  return std::nullopt;
}

}  // namespace ebbkeep
