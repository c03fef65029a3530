#include "drivers/catalog/postgres/dumps.h"

namespace ebbkeep::postgres {

bool dump_is_running(Connection& db) {
  return !db.rows(
                "SELECT pg_stat_clear_snapshot(); SELECT FROM pg_stat_get_activity(NULL) WHERE application_name = "
                "'pg_dump' "
                "AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())")
              .empty();
}

void yield_to_dumps(Connection& db) {
  if (dump_is_running(db)) throw DatabaseError(Fault::conflict, "", "pg_dump is running, and would fail");
}

}  // namespace ebbkeep::postgres
