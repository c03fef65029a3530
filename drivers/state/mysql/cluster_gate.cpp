#include "drivers/state/cluster_gate.h"

#include <chrono>
#include <cstdint>
#include <optional>

#include "core/schedule/hold.h"
#include "drivers/db/mysql/cluster.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

bool on_galera(Session& session) {
  return !session.postgres() && mysql::in_cluster(session.db);
}

std::string lock_name(const QualifiedName& table) {
  return "ensure " + to_string(table);
}

}  // namespace

std::optional<Hold> await_gate_in_cluster(Session& session, const QualifiedName& table) {
  if (!on_galera(session)) return std::nullopt;
  // The daemon has other work for its connection, and a pause waits for the caller's transaction.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{session.command == "run" ? 0 : 10};
  while (!mysql::await_lease(session.db, lock_name(table))) {
    if (std::chrono::steady_clock::now() > deadline) return Hold{"other_node", "another node is working on this table"};
  }
  return std::nullopt;
}

void claim_gate_in_cluster(Session& session, const QualifiedName& table) {
  if (on_galera(session)) mysql::take_lease(session.db, lock_name(table));
}

bool lock_gate_in_cluster(Session& session, Transaction& transaction, const QualifiedName& table) {
  if (!on_galera(session)) return false;
  transaction.lock(lock_name(table));
  return true;
}

void outlast_batches_in_cluster(Session& session) {
  if (!on_galera(session)) return;
  for (const auto& record : read_records(session)) {
    with_retry(
        session, [&] { claim_gate_in_cluster(session, record.first); }, INT32_MAX);
  }
}

}  // namespace ebbkeep
