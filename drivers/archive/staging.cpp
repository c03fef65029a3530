#include "drivers/archive/staging.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "drivers/archive/csv_file.h"
#include "drivers/archive/dialect.h"
#include "drivers/db/mysql/cluster.h"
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

/// Where the session's database is. A copy of it is somewhere else.
std::string address_of(const Session& session) {
  std::map<std::string, std::string> settings = session.config.database.settings;
  std::string host = settings["host"];
  if (host.empty() || host.starts_with('/') || host.starts_with("127.") || host == "localhost" || host == "::1") {
    std::array<char, 256> name{};
    gethostname(name.data(), name.size() - 1);
    host = name.data();
  }
  return fmt::format("{}:{}/{}", host, settings["port"], settings["dbname"]);
}

/// The rows of a published file; nothing if it is not published.
std::optional<std::int64_t> published_rows(Store& store, const FileName& name) {
  if (!store.exists(name.data_key())) return std::nullopt;
  return parse_manifest(store.get(name.manifest_key()).text()).rows;
}

void unpublish(Store& store, const FileName& name) {
  store.remove(name.data_key());
  store.remove(name.manifest_key());
}

/// Publishes the `removed` rows of a staged file under `name`.
void publish_some(Store& store, Manifest manifest, const RowRanges& removed, const FileName& name) {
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
  manifest.name = name;
  put_manifest(store, manifest);
  store.put(name.data_key(), content);
}

/// For a file that is staged no longer.
void require_published(Store& store, const FileName& name, const RowRanges& removed) {
  if (removed.size() == 0 || published_rows(store, name) >= removed.size()) return;
  throw StoreError(
      fmt::format("{} is missing, and holds rows that have left the table", store.location.url(name.staged_key())));
}

/// An upload that was killed or cut off may still complete after this, so the file is marked as void.
void discard(Store& store, const FileName& name) {
  if (store.location.bucket) {
    File nothing = store.scratch();
    // A store that refuses this has refused the upload too.
    failure_of([&] { store.put(name.void_key(), nothing); });
  }
  store.remove(name.staged_key());
}

/// Every step can be repeated.
void publish_rows(Store& store, const Manifest& manifest, const RowRanges& removed) {
  const FileName& name = manifest.name;
  if (removed.size() == 0) {
    discard(store, name);
  } else if (!store.exists(name.staged_key())) {
    require_published(store, name, removed);
  } else if (removed.size() == manifest.rows) {
    put_manifest(store, manifest);
    store.move(name.staged_key(), name.data_key());
  } else {
    publish_some(store, manifest, removed, name);
    store.remove(name.staged_key());
  }
  if (store.exists(name.stand_in().manifest_key())) unpublish(store, name.stand_in());
}

/// The original removes the stand-in after it has published, and this looks for the original after writing the
/// stand-in. So whichever ends last leaves only the original's file.
void publish_stand_in(Store& store, const Manifest& manifest, const RowRanges& removed) {
  const FileName& name = manifest.name;
  const auto unfinished = [&] { return store.exists(name.staged_key()) && !store.exists(name.data_key()); };
  if (unfinished() && published_rows(store, name.stand_in()) < removed.size())
    publish_some(store, manifest, removed, name.stand_in());
  if (unfinished()) return;
  require_published(store, name, removed);
  if (store.exists(name.stand_in().manifest_key())) unpublish(store, name.stand_in());
}

std::vector<StagedFile> staged_files(Session& session, const std::string& condition) {
  const ArchiveDialect& dialect = archive_dialect(session);
  // A Galera node cannot see the other nodes' connections, so there only silence shows that a run has ended.
  const bool in_cluster = !session.postgres() && ebbkeep::mysql::in_cluster(session.db);
  std::vector<StagedFile> files;
  for (const Row& row : session.db.rows(fmt::format(
           "SELECT schema_name, table_name, bucket, folder, manifest, removed, connection_id, connection_id IN ({}) AS "
           "connected, connection_id = {} AS own, {} < {} AS silent FROM {} WHERE {} ORDER BY id",
           dialect.connection_ids(), dialect.connection_id(),
           session.sql().plus_micros("touched_at", std::to_string(longest_silence.count())), session.sql().now(),
           session.own("staged_files"), condition))) {
    const Manifest manifest = parse_manifest(row["manifest"].text());
    files.push_back(
        {.table = {row["schema_name"].text(), row["table_name"].text()},
         .declared_name = manifest.table,
         .location = {row["bucket"].maybe_text(), row["folder"].text()},
         .name = manifest.name,
         .removed_rows = RowRanges::parse(row["removed"].text()).size(),
         .connection_id = row["connection_id"],
         .connected = row["connected"].flag(),
         .own = row["own"].flag(),
         .in_use = (in_cluster || row["connected"].flag()) && !row["connection_id"].null() && !row["silent"].flag(),
         .silent = row["silent"].flag()});
  }
  return files;
}

/// False when another process has taken the file over since it was listed.
bool take_over(Session& session, const StagedFile& file) {
  const Result claimed = session.db.run(
      fmt::format("UPDATE {} SET connection_id = {}, touched_at = {} WHERE id = $1 AND coalesce(connection_id, 0) = {}",
                  session.own("staged_files"), archive_dialect(session).connection_id(), session.sql().now(),
                  file.connection_id.maybe_integer().value_or(0)),
      {file.name.id});
  if (claimed.affected == 0) return false;
  try {
    publish(session, *open_store(file.location, session.config.s3, session.stop), file.name);
  } catch (const StoreError&) {
    abandon(session, file.name);
    throw;
  }
  return true;
}

}  // namespace

void stage(Session& session, Store& store, const QualifiedName& table, const Manifest& manifest, File& content) {
  session.db.run(
      fmt::format("INSERT INTO {} (id, schema_name, table_name, bucket, folder, manifest, address, removed, sealed, "
                  "connection_id, touched_at) "
                  "VALUES ($1, $2, $3, $4, $5, $6, $7, '', false, {}, {})",
                  session.own("staged_files"), archive_dialect(session).connection_id(), session.sql().now()),
      {manifest.name.id, table.schema, table.name, store.location.bucket, store.location.folder, to_json(manifest),
       address_of(session)});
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
    record = db.rows(fmt::format("SELECT manifest, removed, address FROM {} WHERE id = $1", files), {name.id});
    transaction.commit();
  });
  if (record.empty()) return store.remove(name.staged_key());
  const Row& row = record.front();
  const auto finish = row["address"].text() == address_of(session) ? publish_rows : publish_stand_in;
  finish(store, parse_manifest(row["manifest"].text()), RowRanges::parse(row["removed"].text()));
  db.run(fmt::format("DELETE FROM {} WHERE id = $1", files), {name.id});
}

void remove_void_files(Store& store) {
  const std::vector<std::string> keys = store.list(std::string(staging_folder));
  for (const std::string& key : keys) {
    const std::optional<FileName> name = file_of(key);
    if (!name || key != name->void_key()) continue;
    if (std::ranges::count(keys, name->staged_key()) > 0) store.remove(name->staged_key());
    if (name->id < id_prefix(std::chrono::system_clock::now() - 24h)) store.remove(key);
  }
}

void abandon(Session& session, const FileName& name) {
  session.db.run(fmt::format("UPDATE {} SET connection_id = NULL WHERE id = $1", session.own("staged_files")),
                 {name.id});
}

bool publish_abandoned(Session& session, const QualifiedName& table) {
  const auto in_use = [](const StagedFile& file) { return file.in_use && !file.own; };
  for (const auto give_up = std::chrono::steady_clock::now() + exit_patience;; session.sleep(100ms)) {
    const std::vector<StagedFile> files = staged_files(session, key_sql(session, table));
    if (std::ranges::none_of(files, in_use))
      return std::ranges::all_of(files, [&](const StagedFile& file) { return take_over(session, file); });
    if (std::chrono::steady_clock::now() > give_up) return false;
  }
}

std::vector<StagedFile> stranded_files(Session& session) {
  std::vector<StagedFile> files = staged_files(session, "true");
  std::erase_if(files, [&](const StagedFile& file) {
    const TableDeclaration* const declared = session.config.table(file.declared_name);
    const bool archived =
        declared != nullptr && declared->expiry.retention && is_file_archive(declared->expiry.archive_to.value_or(""));
    if (file.connection_id.null()) return false;
    // A table that is still archived is left to its own purge for a while, and to a long upload for good.
    return file.in_use || (archived && (file.connected || !file.silent));
  });
  return files;
}

std::vector<std::string> publish_stranded(Session& session) {
  std::vector<std::string> failures;
  for (const StagedFile& file : stranded_files(session)) {
    if (const std::optional<Failure> failure = failure_of([&] { take_over(session, file); })) {
      failures.push_back(
          fmt::format("{}: a file of archived rows could not be published: {}", file.declared_name, failure->message));
    }
  }
  return failures;
}

}  // namespace ebbkeep::archive
