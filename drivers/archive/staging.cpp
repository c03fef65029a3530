#include "drivers/archive/staging.h"

#include <fmt/core.h>

#include "drivers/archive/csv_file.h"
#include "drivers/archive/dialect.h"
#include "drivers/state/records.h"

namespace ebbkeep::archive {
namespace {

using namespace std::chrono_literals;

/// Behind a pooler a connection outlives its client, so a run also counts as dead after this long without a removal.
constexpr Duration longest_silence = 10min;
/// The server takes a moment to notice that a client was killed.
constexpr auto exit_patience = 3s;

void put_manifest(Store& store, const Manifest& manifest) {
  File file = store.scratch();
  file.write(to_json(manifest));
  store.put(manifest.name.manifest_key(), file);
}

void publish_some(Store& store, Manifest manifest, const RowRanges& removed) {
  File staged = store.get(manifest.name.staged_key());
  CsvWriter writer(store.scratch(), manifest.columns);
  try {
    check_hash(staged, manifest);
  } catch (const StoreError& error) {
    throw StoreError(fmt::format("{} is damaged: {}", store.location.url(manifest.name.staged_key()), error.what()));
  }
  std::int64_t number = 0;
  read_rows(staged, manifest, [&](Record row) {
    if (removed.contains(number++)) writer.add(row);
  });
  File content = writer.finish(manifest);
  put_manifest(store, manifest);
  store.put(manifest.name.data_key(), content);
}

/// Every step can be repeated, and the staged file goes last.
void publish_rows(Store& store, const Manifest& manifest, const RowRanges& removed) {
  const FileName& name = manifest.name;
  if (removed.size() > 0 && !store.exists(name.staged_key())) {
    if (store.exists(name.data_key())) return;
    throw StoreError(
        fmt::format("{} is missing, and holds rows that have left the table", store.location.url(name.staged_key())));
  }
  if (removed.size() == manifest.rows) {
    put_manifest(store, manifest);
    return store.move(name.staged_key(), name.data_key());
  }
  if (removed.size() > 0) publish_some(store, manifest, removed);
  store.remove(name.staged_key());
}

bool has_living_run(Session& session, const QualifiedName& table) {
  Connection& db = session.db;
  for (const Row& row : db.rows(fmt::format(
           "SELECT DISTINCT connection_id FROM {} WHERE {} AND connection_id IS NOT NULL AND {} > {}",
           session.own("staged_files"), key_sql(session, table),
           session.sql().plus_micros("touched_at", std::to_string(longest_silence.count())), session.sql().now()))) {
    if (!db.rows(archive_dialect(session).connection_query(), {row["connection_id"]}).empty()) return true;
  }
  return false;
}

}  // namespace

void stage(Session& session, Store& store, const QualifiedName& table, const Manifest& manifest, File& content) {
  session.db.run(
      fmt::format("INSERT INTO {} (id, schema_name, table_name, bucket, folder, manifest, removed, sealed, "
                  "connection_id, touched_at) "
                  "VALUES ($1, $2, $3, $4, $5, $6, '', false, {}, {})",
                  session.own("staged_files"), archive_dialect(session).connection_id(), session.sql().now()),
      {manifest.name.id, table.schema, table.name, store.location.bucket, store.location.folder, to_json(manifest)});
  store.put(manifest.name.staged_key(), content);
}

RowRanges removed_rows(Session& session, const FileName& name) {
  const Value stored = session.db.value(
      fmt::format("SELECT removed FROM {} WHERE id = $1 AND NOT sealed FOR UPDATE", session.own("staged_files")),
      {name.id});
  if (stored.null()) throw std::runtime_error("another ebbkeep process has taken over its archiving");
  return RowRanges::parse(stored.text());
}

void record_removal(Session& session, const FileName& name, const RowRanges& rows) {
  const std::string files = session.own("staged_files");
  RowRanges removed = removed_rows(session, name);
  removed.add(rows);
  session.db.run(fmt::format("UPDATE {} SET removed = $1, touched_at = {} WHERE id = $2", files, session.sql().now()),
                 {removed.text(), name.id});
}

void publish(Session& session, Store& store, const FileName& name) {
  Connection& db = session.db;
  const std::string files = session.own("staged_files");
  std::vector<Row> record;
  with_retry(session, [&] {
    Transaction transaction(db);
    archive_dialect(session).commit_durably(db);
    db.run(fmt::format("UPDATE {} SET sealed = true, connection_id = {}, touched_at = {} WHERE id = $1", files,
                       archive_dialect(session).connection_id(), session.sql().now()),
           {name.id});
    record = db.rows(fmt::format("SELECT manifest, removed FROM {} WHERE id = $1", files), {name.id});
    transaction.commit();
  });
  if (record.empty()) return store.remove(name.staged_key());
  publish_rows(store, parse_manifest(record.front()["manifest"].text()),
               RowRanges::parse(record.front()["removed"].text()));
  db.run(fmt::format("DELETE FROM {} WHERE id = $1", files), {name.id});
}

void abandon(Session& session, const FileName& name) {
  session.db.run(fmt::format("UPDATE {} SET connection_id = NULL WHERE id = $1", session.own("staged_files")),
                 {name.id});
}

bool publish_abandoned(Session& session, const QualifiedName& table) {
  const std::string query = fmt::format("SELECT bucket, folder, manifest FROM {} WHERE {} ORDER BY id",
                                        session.own("staged_files"), key_sql(session, table));
  if (session.db.rows(query).empty()) return true;
  for (const auto give_up = std::chrono::steady_clock::now() + exit_patience; has_living_run(session, table);
       session.sleep(100ms)) {
    if (std::chrono::steady_clock::now() > give_up) return false;
  }
  for (const Row& row : session.db.rows(query)) {
    const FileName name = parse_manifest(row["manifest"].text()).name;
    try {
      publish(session, *open_store({row["bucket"].maybe_text(), row["folder"].text()}, session.config.s3, session.stop),
              name);
    } catch (const StoreError&) {
      abandon(session, name);
      throw;
    }
  }
  return true;
}

}  // namespace ebbkeep::archive
