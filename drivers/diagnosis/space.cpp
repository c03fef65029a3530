#include <fmt/core.h>

#include <map>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/db/probe.h"
#include "drivers/diagnosis/examination.h"
#include "drivers/online/reclaimable.h"

namespace ebbkeep::diagnosis {

using enum Seriousness;

void Examination::reclaimable() {
  const std::vector<Reclaimable> spaces = estimate_reclaimable(session_, catalog_);
  for (std::size_t i = 0; i < spaces.size(); ++i) {
    const std::string& name = catalog_.tables[i].declared.name;
    if (const auto advice = reclaim_advice(name, spaces[i], config_)) add(notice, "reclaimable", name, *advice);
  }
}

void Examination::old_tables() {
  if (!catalog_.server.has_hypertables() || catalog_.server.format == 0) return;
  for (const Row& row : session_.db.rows(sql_file("diagnosis/postgres/old_tables.sql"))) {
    const std::string name = row["name"].text();
    add(notice, "old_table", name,
        {fmt::format("its online conversion kept the old table as {} ({})", row["old_table"].text(),
                     format_bytes(row["bytes"].integer())),
         fmt::format("when you no longer need it, run: ebbkeep cleanup {}{}", shell_word(name), config_.options)});
  }
}

void Examination::large_objects() {
  std::map<std::uint32_t, const Table*> purged;
  std::vector<std::string> oids;
  for (const Table& table : catalog_.tables) {
    const Expiry& expiry = table.declared.expiry;
    // The rows of an archive go on referring to their large objects.
    if (table.relation.oid == 0 || !expiry.retention || expiry.archives_to_table()) continue;
    purged.emplace(table.relation.oid, &table);
    oids.push_back(std::to_string(table.relation.oid));
  }
  if (oids.empty()) return;
  Questions questions;
  for (const Row& row : session_.db.rows(sql_file("diagnosis/postgres/large_object_columns.sql"), {json_list(oids)})) {
    const Table& table = *purged.at(static_cast<std::uint32_t>(row["root"].integer()));
    const bool drops = mechanism(table, catalog_.server) != Mechanism::engine || table.declared.drops_partitions();
    if (row["unlinked"].flag() && !drops) continue;
    const Problem problem{
        fmt::format("{}.{} refers to large objects, which stay on disk when its rows expire", row["holder"].text(),
                    row["column_name"].text()),
        drops
            ? "dropping a chunk or partition fires no trigger, so run vacuumlo regularly"
            : fmt::format("run vacuumlo regularly or, if no two rows share one: CREATE EXTENSION IF NOT EXISTS lo; "
                          "CREATE TRIGGER {} BEFORE UPDATE OR DELETE ON {} FOR EACH ROW EXECUTE FUNCTION lo_manage({})",
                          row["trigger_name"].text(), row["holder"].text(), row["column_name"].text())};
    questions.ask(fmt::format("SELECT 1 FROM (SELECT {}::oid AS id FROM {} LIMIT 1000) sample "
                              "JOIN pg_catalog.pg_largeobject_metadata m ON m.oid = sample.id LIMIT 1",
                              row["column_name"].text(), row["holder"].text()),
                  [this, &table, problem](const Answer& found) {
                    if (!found.value.null()) add(warning, "large_objects", table.declared.name, problem);
                  });
  }
  questions.answer(session_);
}

void Examination::snapshots() {
  constexpr std::int64_t many_transactions = 100'000;
  constexpr int many_purges = 6;
  std::vector<Row> holders;
  try {
    holders = session_.db.rows(session_.dialect_file("diagnosis", "snapshots.sql"));
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::privilege || session_.postgres()) throw;
    add(notice, "old_snapshot", whole_database,
        {"old snapshots cannot be seen without the PROCESS privilege",
         "GRANT PROCESS ON *.* TO " + catalog_.server.user});
  }
  for (const Row& row : holders) {
    const std::optional<std::int64_t> micros = row["micros"].maybe_integer();
    const std::int64_t transactions = row["transactions"].integer();
    if (micros ? Duration{*micros} < many_purges * config_.daemon.retention_every : transactions < many_transactions)
      continue;
    add(warning, "old_snapshot", whole_database,
        {fmt::format("{} holds a snapshot that is {} old, so deleted rows keep their space",
                     row["holder"].maybe_text().value_or(""),
                     micros ? format_duration(Duration{*micros}) : counted(transactions, "transaction")),
         row["remedy"].text()});
  }
}

}  // namespace ebbkeep::diagnosis
