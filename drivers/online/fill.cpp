// Copying the heap, range by range, and building the copy's indexes.
#include <fmt/format.h>

#include "drivers/db/throttle.h"
#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

struct Copied {
  std::int64_t pages = 0;
  std::int64_t rows = 0;
};

/// Copies the first piece from page `start` on that nobody else is copying. If it is `likely_empty`, its checksum
/// is taken first, so that a piece without a row to copy is read only once.
Copied copy_piece(Connection& db, const TableCopy& copy, std::int64_t start, bool likely_empty) {
  const std::vector<Row> claimed =
      db.rows(fmt::format("SET LOCAL enable_seqscan = off; "
                          "DELETE FROM {0} WHERE first_page = (SELECT first_page FROM {0} WHERE first_page >= {1} "
                          "ORDER BY 1 LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING first_page, end_page",
                          copy.part("ebbkeep_pieces"), start));
  if (claimed.empty()) return {};
  const std::int64_t first = claimed[0]["first_page"].integer();
  const std::int64_t end = claimed[0]["end_page"].integer();
  Copied copied{.pages = end - first};
  if (likely_empty && skip_if_nothing_stays(db, copy, {first, end})) return copied;
  const std::string sql = fmt::format(fmt::runtime(sql_file("online/copy_piece.sql")), fmt::arg("log", copy.log()),
                                      fmt::arg("source", copy.source()), fmt::arg("copy", copy.destination()),
                                      fmt::arg("stays", copy.stays()), fmt::arg("columns", copy.columns()),
                                      fmt::arg("first", page_start(first)), fmt::arg("end", page_start(end)));
  const OwnerRights rights = copy_rights(db, copy);
  on_users_path(db, copy, [&] { copied.rows = rights.run(sql); });
  return copied;
}

void build_index(Session& session, const TableCopy& copy, const IndexStatement& index) {
  Throttle(session).wait(copy.progress);
  copy_transaction(session, copy, [&] {
    Connection& db = session.db;
    if (!db.value("SELECT to_regclass($1)", {copy.part(index.name)}).null()) return;
    // The server's parallel workers cost more than they save on a build that takes seconds. Unless someone has
    // chosen the memory for sorting, the build gets enough for some millions of rows.
    db.run(
        "SET LOCAL min_parallel_table_scan_size = '1GB'; SELECT set_config(name, '256MB', true) FROM pg_settings "
        "WHERE name = 'maintenance_work_mem' AND source = 'default'");
    // The server evaluates an index's expressions as the table's owner.
    on_users_path(db, copy, [&] { db.run(index.sql); });
  });
}

}  // namespace

void copy_rows(Session& session, const TableCopy& copy) {
  std::atomic<std::int64_t> left = 0;
  copy_transaction(session, copy, [&] {
    left = session.db.value("SELECT coalesce(sum(end_page - first_page), 0) FROM " + copy.part("ebbkeep_pieces"))
               .integer();
  });
  std::atomic<bool> failed = false;
  const int workers = session.config.daemon.workers;
  in_parallel(session, static_cast<std::size_t>(workers), [&](Session& worker, std::size_t number) {
    Throttle throttle(worker);
    // Workers start far apart so that they seldom fill the same chunk, and then help with what is left. A plain copy
    // is filled from the start, which keeps the rows in their order.
    const std::int64_t own_start = copy.hypertable ? copy.heap.pages * static_cast<std::int64_t>(number) / workers : 0;
    // Rows that expire mostly lie together, at the start.
    bool likely_empty = !copy.left_behind.empty();
    try {
      for (const std::int64_t start : {own_start, std::int64_t{0}}) {
        while (!failed) {
          throttle.wait(copy.progress);
          copy.report("copying pages", copy.heap.pages - left, copy.heap.pages);
          Copied copied;
          source_transaction(worker, copy, [&] { copied = copy_piece(worker.db, copy, start, likely_empty); });
          if (copied.pages == 0) break;
          left -= copied.pages;
          likely_empty = copied.rows == 0;
          throttle.pace(copied.rows);
        }
      }
    } catch (...) {
      failed = true;
      throw;
    }
  });
}

Tasks index_tasks(const TableCopy& copy) {
  Tasks tasks{[&copy](Session& session) {
    for (const IndexStatement& index : copy.definition.indexes) {
      if (index.backs_constraint) build_index(session, copy, index);
    }
  }};
  for (const IndexStatement& index : copy.definition.indexes) {
    if (index.backs_constraint) continue;
    tasks.emplace_back([&copy, &index](Session& session) { build_index(session, copy, index); });
  }
  return tasks;
}

void build_replay_indexes(Session& session, const TableCopy& copy) {
  for (const IndexStatement& index : copy.definition.immediate_keys) build_index(session, copy, index);
  if (!copy.definition.key.empty()) return;
  const std::string time = copy.hypertable ? session.db.quote(copy.hypertable->time_column) + ", " : "";
  build_index(session, copy,
              {"ebbkeep_finder",
               fmt::format("CREATE INDEX ebbkeep_finder ON {} ({}{})", copy.destination(), time, copy.hash("", true))});
}

}  // namespace ebbkeep::online
