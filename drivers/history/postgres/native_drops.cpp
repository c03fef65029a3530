#include <map>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/history/history.h"

namespace ebbkeep {
namespace {

void remember(Session& session, std::string_view condition, const Parameters& parameters) {
  session.db.run(fmt::format("INSERT INTO ebbkeep.seen_chunks SELECT chunk, name FROM ({}) w WHERE {} AND NOT EXISTS "
                             "(SELECT FROM ebbkeep.seen_chunks s WHERE s.chunk = w.chunk) ON CONFLICT DO NOTHING",
                             sql_file("history/postgres/watched_chunks.sql"), condition),
                 parameters);
}

}  // namespace

void notice_native_drops(Session& session, const Server& server) {
  if (server.timescale != Timescale::full) return;
  Transaction transaction(session.db);
  // Of two processes that notice the same chunk, only one deletes its row.
  std::map<std::string, RunChanges> drops;
  for (const Row& row : session.db.rows(
           "DELETE FROM ebbkeep.seen_chunks s WHERE NOT EXISTS (SELECT FROM timescaledb_information.chunks c "
           "WHERE c.chunk_schema || '.' || c.chunk_name = s.chunk) RETURNING name, chunk")) {
    drops[row["name"].text()].dropped.push_back(row["chunk"].text());
  }
  for (const auto& [name, changes] : drops) {
    log_action(session, native_drop_task, name,
               counted(std::ssize(changes.dropped), "chunk") + " dropped by TimescaleDB's job, or by hand", changes);
  }
  remember(session, "true", {});
  transaction.commit();
}

void remember_chunks(Session& session, const QualifiedName& table) {
  remember(session, "schema_name = $1 AND table_name = $2", {table.schema, table.name});
}

}  // namespace ebbkeep
