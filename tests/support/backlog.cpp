#include "tests/support/backlog.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep::test {
namespace {

constexpr int middle = 125;

std::string rows(int first, int last, const std::function<std::string(int)>& row) {
  std::vector<std::string> all;
  for (int id = first; id <= last; ++id) all.push_back("(" + row(id) + ")");
  return " VALUES " + join(all);
}

std::string time_of(int id, int days_ago) {
  const Instant today = std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now());
  return format_wall_time(today - std::chrono::days{days_ago} + std::chrono::seconds{id});
}

// The brake is polled, since a wait for a lock would time out.
void create_brakes(Site& site) {
  if (!site.mysql()) {
    site.sql(R"(CREATE FUNCTION brake() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                  WHILE NOT pg_try_advisory_xact_lock_shared(7) LOOP PERFORM pg_sleep(0.05); END LOOP;
                  RETURN NEW;
                END $$)");
  }
  for (const char* table : {"archive", "late"}) {
    site.sql(fmt::format("CREATE TRIGGER {0}_brake BEFORE INSERT ON {0} FOR EACH ROW ", table) +
             (site.mysql() ? fmt::format("WHILE NEW.id = {} AND IS_USED_LOCK('{}') DO DO SLEEP(0.05); END WHILE",
                                         middle, site.database())
                           : fmt::format("WHEN (NEW.id = {}) EXECUTE FUNCTION brake()", middle)));
  }
}

std::string sentence(std::int64_t expired, std::int64_t kept, std::int64_t archived, std::int64_t queued,
                     std::int64_t late, std::int64_t repeated) {
  return fmt::format("{} expired, {} kept, {} archived, {} queued, {} late, {} repeated", expired, kept, archived,
                     queued, late, repeated);
}

}  // namespace

std::string queue_table(Dialect dialect) {
  return dialect == Dialect::mysql ? "ebbkeep_deferredwrites" : "ebbkeep.deferredwrites";
}

Backlog::Backlog(Site& site, const std::string& extra) : site_(site) {
  const bool compressed = site.backend() == Backend::timescale;
  site.sql(fmt::format(R"(CREATE TABLE events (id integer PRIMARY KEY, ts {0} NOT NULL);
                          CREATE INDEX events_ts ON events (ts);
                          CREATE TABLE archive (id integer NOT NULL, ts {0} NOT NULL);
                          CREATE TABLE late (id integer NOT NULL, ts {0} NOT NULL))",
                       site.mysql() ? "datetime" : "timestamptz"));
  site.configure(fmt::format(R"(
[tables.events]
time_column = "ts"
retention = "30 days"
archive_to = "archive"
batch = 50

[tables.late]
time_column = "ts"
deferred_writes = true
{}
{})",
                             compressed ? "chunk_interval = \"1 day\"\ncompress_after = \"2 days\"" : "", extra));
  site.must({"ensure"});

  create_brakes(site);
  site.sql("INSERT INTO events" + rows(1, expired + kept, [](int id) {
             return fmt::format("{}, '{}'", id, time_of(id, id <= expired ? 100 : 1));
           }));
  site.sql(fmt::format("INSERT INTO late VALUES (0, '{}')", time_of(0, 10)));
  if (compressed) site.sql("SELECT compress_chunk(chunk, true) FROM show_chunks('late') AS chunk");
  site.sql("INSERT INTO " + queue_table(site.mysql() ? Dialect::mysql : Dialect::postgres) +
           " (tablename, targetdate, data)" + rows(1, queued, [](int id) {
             return fmt::format(R"('late', '{1}', '{{"id": {0}, "ts": "{1}"}}')", id, time_of(id, 10));
           }));
}

void Backlog::brake() {
  brake_ = site_.connect();
  brake_->run(site_.mysql() ? "SELECT GET_LOCK(database(), 60)" : "SELECT pg_advisory_lock(7)");
}

std::int64_t Backlog::held() {
  return site_.count(site_.mysql() ? "information_schema.processlist WHERE db = database() AND state = 'User sleep'"
                                   : "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'");
}

bool Backlog::in_mid_batch() {
  return eventually([&] { return held() == 2; });
}

std::string Backlog::state(Connection& db) {
  const Row row = db.rows(fmt::format(R"(
      SELECT (SELECT count(*) FROM events WHERE id <= {0}), (SELECT count(*) FROM events WHERE id > {0}),
             (SELECT count(*) FROM archive), (SELECT count(*) FROM {1}), (SELECT count(*) FROM late WHERE id > 0),
             (SELECT count(*) - count(DISTINCT id) FROM archive) + (SELECT count(*) - count(DISTINCT id) FROM late))",
                                      expired, queue_table(db.dialect())))
                      .at(0);
  return sentence(row[0].integer(), row[1].integer(), row[2].integer(), row[3].integer(), row[4].integer(),
                  row[5].integer());
}

std::string Backlog::untouched() {
  return sentence(expired, kept, 0, queued, 0, 0);
}

std::string Backlog::finished() {
  return sentence(0, kept, expired, 0, queued, 0);
}

std::string Backlog::settled(Connection& db) {
  eventually([&] { return state(db) == finished(); }, std::chrono::seconds{90});
  return state(db);
}

}  // namespace ebbkeep::test
