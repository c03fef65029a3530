// Applying the log to the copy.
#include <limits>
#include <utility>

#include <fmt/format.h>

#include "core/text/text.h"
#include "drivers/db/throttle.h"
#include "drivers/online/table_copy.h"
#include "drivers/timescale/chunk_grid.h"

namespace ebbkeep::online {
namespace {

constexpr std::int64_t batch_entries = 5000;

/// Conditions on the batch `b` and the copy `c` that divide the removals. For a hypertable there is one for each
/// chunk's span of time: constant bounds spare the server a look at every other chunk.
std::vector<std::string> removal_groups(Connection& db, const TableCopy& copy) {
  if (!copy.hypertable) return {"true"};
  const std::string column = db.quote(copy.hypertable->time_column);
  const std::string time = "(item)." + column;
  const TimeKind kind = copy.relation.column(copy.hypertable->time_column)->time_kind;
  std::vector<std::string> groups;
  for (const Row& span :
       db.rows(fmt::format("SELECT min({0}) AS first, max({0}) AS last FROM {1} WHERE copies < 0 GROUP BY {2}", time,
                           copy.part("ebbkeep_batch"), chunk_number_sql(kind, time, copy.hypertable->chunk_length)))) {
    groups.push_back(fmt::format("(b.item).{0} BETWEEN {1} AND {2} AND c.{0} BETWEEN {1} AND {2}", column,
                                 db.literal(span["first"]), db.literal(span["last"])));
  }
  return groups;
}

/// Deletes the batch's removed rows, and returns how many. A ctid means something only within its chunk, so each
/// DELETE names the chunk.
std::int64_t delete_rows(Connection& db, const TableCopy& copy, const OwnerRights& rights) {
  const std::vector<std::string> groups = removal_groups(db, copy);
  std::int64_t deleted = 0;
  on_users_path(db, copy, [&] {
    for (const std::string& group : groups) {
      for (const Row& chunk : rights.rows(fmt::format(
               "SELECT holder::regclass AS name, pg_catalog.array_agg(place) AS places FROM {} b, LATERAL (SELECT "
               "c.tableoid, c.ctid FROM {} c WHERE b.copies < 0 AND {} AND {} LIMIT abs(b.copies)) found (holder, "
               "place) "
               "GROUP BY holder",
               copy.part("ebbkeep_batch"), copy.destination(), group, copy.same_row("(b.item).")))) {
        deleted += rights.run(fmt::format("DELETE FROM ONLY {} WHERE ctid = ANY ({}::tid[])", chunk["name"].text(),
                                          db.literal(chunk["places"])));
      }
    }
  });
  return deleted;
}

/// Inserts the batch's added rows, and empties it. The copy computes generated columns again, so they are compared.
void insert_rows(Connection& db, const TableCopy& copy, const OwnerRights& rights) {
  const std::string batch = copy.part("ebbkeep_batch");
  const std::string insert = fmt::format(
      "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {} b, pg_catalog.generate_series(1, b.copies)",
      copy.destination(), copy.columns(), copy.columns("(b.item)."), batch);
  on_users_path(db, copy, [&] {
    if (copy.definition.stored.empty()) {
      rights.run(insert + "; TRUNCATE " + batch);
      return;
    }
    const std::vector<Row> differing = rights.rows(fmt::format(
        "WITH added AS ({} RETURNING {}) SELECT 1 FROM (TABLE added EXCEPT SELECT {} FROM {}) other LIMIT 1", insert,
        copy.hash("", false), copy.hash("(item).", false), batch));
    if (!differing.empty()) throw CopyMismatch();
    rights.run("TRUNCATE " + batch);
  });
}

}  // namespace

std::int64_t replay(Connection& db, const TableCopy& copy, Changes changes) {
  if (log_is_empty(db, copy)) return 0;
  // The log is mostly dead rows, and its statistics are never current.
  db.run("SET LOCAL enable_seqscan = off; SET CONSTRAINTS ALL IMMEDIATE");
  const OwnerRights rights = copy_rights(db, copy);
  const std::string batch = copy.part("ebbkeep_batch");
  const std::int64_t limit = changes == Changes::one_batch ? batch_entries : std::numeric_limits<int>::max();
  const Row taken =
      rights
          .rows(fmt::format(fmt::runtime(sql_file("online/take_batch.sql")), fmt::arg("log", copy.log()),
                            fmt::arg("batch", batch), fmt::arg("skipped", copy.part("ebbkeep_skipped")),
                            fmt::arg("row", copy.part("ebbkeep_row")), fmt::arg("limit", limit),
                            fmt::arg("additions", changes != Changes::all_removals), fmt::arg("source", copy.source()),
                            fmt::arg("source_columns", copy.columns("s.")),
                            fmt::arg("item_columns", copy.columns("(item)."))))
          .at(0);
  const std::int64_t removals = taken["removals"].integer();
  if (removals > 0 && delete_rows(db, copy, rights) != removals) throw CopyMismatch();
  insert_rows(db, copy, rights);
  db.run("SET LOCAL enable_seqscan TO DEFAULT");
  return taken["entries"].integer();
}

void catch_up(Session& session, const TableCopy& copy) {
  Throttle throttle(session);
  WaitLimit period(session.config.limits);
  std::int64_t backlog = 0;
  const auto count_log = [&] {
    std::int64_t entries = 0;
    copy_transaction(session, copy,
                     [&] { entries = session.db.value("SELECT count(*) FROM " + copy.log()).integer(); });
    return entries;
  };
  for (std::int64_t done = 0, taken = 0;; done += taken) {
    period.excluding([&] { copy.swap_wait.excluding([&] { throttle.wait(copy.progress); }); });
    source_transaction(session, copy, [&] { taken = replay(session.db, copy, Changes::one_batch); });
    if (taken < batch_entries) return;
    if (done == 0 || period.reached()) {
      const std::int64_t earlier = std::exchange(backlog, count_log());
      if (done > 0 && backlog >= earlier) {
        period.check([] { return "the application writes faster than its changes can be replayed"; });
      }
      period = WaitLimit(session.config.limits);
    }
    copy.report("replaying changes", done + taken);
    throttle.pace(taken);
  }
}

}  // namespace ebbkeep::online
