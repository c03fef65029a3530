// Reading the copy back: its checksum against the table's, and its first statistics.
#include <fmt/format.h>

#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

/// A count and a sum of hashes: equal for equal sets of rows, however they are divided.
struct Checksum {
  std::atomic<std::int64_t> rows = 0;
  std::atomic<std::uint64_t> hash = 0;

  void add(const Row& sums) {
    rows += sums["rows"].integer();
    hash += static_cast<std::uint64_t>(sums["hash"].integer());
  }
};

Row sum_source(Connection& db, const TableCopy& copy, const PageRange& range) {
  db.run("SET LOCAL enable_seqscan = off");
  // Reading a row's image evaluates the checks of its domains.
  return OwnerRights(db, copy.server, copy.relation, Access::write)
      .rows(fmt::format(fmt::runtime(sql_file("online/sum_range.sql")), fmt::arg("source", copy.source()),
                        fmt::arg("log", copy.log()), fmt::arg("left", copy.part("ebbkeep_left")),
                        fmt::arg("row", copy.part("ebbkeep_row")), fmt::arg("stays", copy.stays()),
                        fmt::arg("row_hash", copy.hash("s.", false)),
                        fmt::arg("item_hash", copy.hash("(item).", false)), fmt::arg("first", page_start(range.first)),
                        fmt::arg("end", page_start(range.end))))
      .at(0);
}

Row sum_copy(Connection& db, const TableCopy& copy, const std::string& rows) {
  // Index builds lock the hypertable before its chunks, too.
  return db.row(
      fmt::format("LOCK TABLE ONLY {} IN ACCESS SHARE MODE; SET LOCAL max_parallel_workers_per_gather = 0; "
                  "SET LOCAL enable_seqscan = off; SELECT count(*) AS rows, coalesce(sum({}), 0) AS hash FROM {}",
                  copy.destination(), copy.hash("", false), rows));
}

/// The tables that hold the copy's rows: its chunks, or itself.
std::vector<std::string> heaps_of(Connection& db, const TableCopy& copy) {
  if (!copy.hypertable) return {copy.destination()};
  return db
      .value("SELECT coalesce(json_agg(inhrelid::regclass::text), '[]') FROM pg_inherits WHERE inhparent = $1::oid",
             {copy.target.oid})
      .list();
}

/// The copy's rows in portions, as SQL to follow FROM.
std::vector<std::string> copy_portions(Connection& db, const TableCopy& copy) {
  if (copy.hypertable) return heaps_of(db, copy);
  std::vector<std::string> portions;
  for (const PageRange& range : page_ranges(measure_heap(db, copy.target))) {
    portions.push_back(fmt::format("{} WHERE ctid >= {} AND ctid < {}", copy.destination(), page_start(range.first),
                                   page_start(range.end)));
  }
  return portions;
}

/// ANALYZE samples an index on an expression or with a predicate too, so such an index has to be built first.
bool has_computed_index(Connection& db, const Relation& table) {
  return !db.rows(
                "SELECT FROM pg_catalog.pg_index WHERE indrelid = $1::oid AND (indexprs IS NOT NULL OR indpred IS NOT "
                "NULL)",
                {table.oid})
              .empty();
}

void analyze(Connection& db, const TableCopy& copy, const std::string& heap) {
  // Rough statistics serve a chunk's first queries. Naming the columns leaves it due for autovacuum's proper ones.
  const std::string sql =
      copy.hypertable ? fmt::format("SET LOCAL default_statistics_target = 5; ANALYZE {} ({})", heap, copy.columns())
                      : "ANALYZE " + heap;
  on_users_path(db, copy, [&] { db.run(sql); });
}

}  // namespace

bool skip_if_nothing_stays(Connection& db, const TableCopy& copy, const PageRange& piece) {
  const Row sums = sum_source(db, copy, piece);
  if (sums["rows"].integer() != 0 || sums["hash"].integer() != 0) return false;
  db.run("INSERT INTO " + copy.part("ebbkeep_skipped") + " VALUES ($1, $2, $3)",
         {piece.first, piece.end, sums["left_behind"]});
  return true;
}

std::int64_t verify(Session& session, const TableCopy& copy, const Tasks& indexes) {
  std::vector<PageRange> ranges;
  std::vector<std::string> portions;
  std::vector<std::string> heaps;
  std::atomic<std::int64_t> left_behind = 0;
  bool indexes_have_statistics = false;
  source_transaction(session, copy, [&] {
    std::vector<PageRange> skipped;
    left_behind = 0;
    for (const Row& piece : session.db.rows("TABLE " + copy.part("ebbkeep_skipped") + " ORDER BY first_page")) {
      skipped.push_back({piece["first_page"].integer(), piece["end_page"].integer()});
      left_behind += piece["left_behind"].integer();
    }
    ranges = page_ranges(measure_heap(session.db, copy.relation), skipped);
    portions = copy_portions(session.db, copy);
    heaps = heaps_of(session.db, copy);
    indexes_have_statistics = has_computed_index(session.db, copy.relation);
  });
  Checksum expected;
  Checksum found;
  Tasks tasks;
  for (const PageRange& range : ranges) {
    tasks.emplace_back([&](Session& worker) {
      Row sums;
      source_transaction(worker, copy, [&] { sums = sum_source(worker.db, copy, range); });
      expected.add(sums);
      left_behind += sums["left_behind"].integer();
    });
  }
  // The table is read while the first index task keeps everyone out of the copy.
  if (!indexes.empty()) {
    tasks.insert(tasks.begin(), indexes.front());
    tasks.insert(tasks.end(), indexes.begin() + 1, indexes.end());
  }
  for (const std::string& portion : portions) {
    tasks.emplace_back([&](Session& worker) {
      Row sums;
      copy_transaction(worker, copy, [&] { sums = sum_copy(worker.db, copy, portion); });
      found.add(sums);
    });
  }
  Tasks afterwards;
  for (const std::string& heap : heaps) {
    (indexes_have_statistics ? afterwards : tasks).emplace_back([&](Session& worker) {
      copy_transaction(worker, copy, [&] { analyze(worker.db, copy, heap); });
    });
  }
  run_tasks(session, copy, indexes.empty() ? "verifying" : "building indexes and verifying", tasks);
  if (found.rows != expected.rows || found.hash != expected.hash) throw CopyMismatch();
  if (!afterwards.empty()) run_tasks(session, copy, "analyzing", afterwards);
  return left_behind;
}

}  // namespace ebbkeep::online
