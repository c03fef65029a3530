#include "drivers/state/cluster_gate.h"

#include <cstdint>

#include "drivers/db/mysql/cluster.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

bool on_galera(Session& session) {
  return !session.postgres() && mysql::in_cluster(session.db);
}

}  // namespace

bool lock_gate_in_cluster(Session& session, Transaction& transaction, const QualifiedName& table) {
  if (!on_galera(session)) return false;
  transaction.lock("ensure " + to_string(table));
  return true;
}

void outlast_batches_in_cluster(Session& session) {
  if (!on_galera(session)) return;
  for (const auto& record : read_records(session)) {
    const auto attempt = [&] {
      Transaction transaction(session.db);
      lock_gate_in_cluster(session, transaction, record.first);
      transaction.commit();
    };
    with_retry(session, attempt, INT32_MAX);
  }
}

}  // namespace ebbkeep
