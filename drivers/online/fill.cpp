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

/// Copies the first piece from page `start` on that nobody else is copying.
Copied copy_piece(Connection& db, const TableCopy& job, std::int64_t start) {
  const std::vector<Row> claimed =
      db.rows(fmt::format("DELETE FROM {0} WHERE first_page = (SELECT first_page FROM {0} WHERE first_page >= {1} "
                          "ORDER BY 1 LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING first_page, end_page",
                          job.part("ebbkeep_pieces"), start));
  if (claimed.empty()) return {};
  const std::int64_t first = claimed[0][0].integer();
  const std::int64_t end = claimed[0][1].integer();
  db.run("SET LOCAL enable_seqscan = off");
  const Result result = db.run(fmt::format(fmt::runtime(sql_file("online/copy_piece.sql")), fmt::arg("log", job.log()),
                                           fmt::arg("source", job.source()), fmt::arg("copy", job.copy()),
                                           fmt::arg("time", job.time()), fmt::arg("columns", job.columns()),
                                           fmt::arg("first", page_start(first)), fmt::arg("end", page_start(end))));
  return {.pages = end - first, .rows = result.affected};
}

void build(Session& session, const TableCopy& job, const IndexStatement& index) {
  Throttle(session).wait(job.progress);
  step_on_copy(session, job, [&] {
    if (!session.db.value("SELECT to_regclass($1)", {job.part(index.name)}).null()) return;
    // For a small chunk, starting the server's parallel workers costs more than they save.
    session.db.run("SET LOCAL min_parallel_table_scan_size = '128MB'; " + index.sql);
  });
}

}  // namespace

void copy_rows(Session& session, const TableCopy& job) {
  std::atomic<std::int64_t> left = 0;
  step_on_copy(session, job, [&] {
    left =
        session.db.value("SELECT coalesce(sum(end_page - first_page), 0) FROM " + job.part("ebbkeep_pieces")).integer();
  });
  std::atomic<bool> failed = false;
  const int lanes = session.config.daemon.workers;
  in_parallel(session, static_cast<std::size_t>(lanes), [&](Session& worker, std::size_t lane) {
    Throttle throttle(worker);
    try {
      // Workers start far apart, so that they seldom fill the same chunk, and then help with what is left.
      for (const std::int64_t start : {job.heap.pages * static_cast<std::int64_t>(lane) / lanes, std::int64_t{0}}) {
        while (!failed) {
          throttle.wait(job.progress);
          job.report("copying pages", job.heap.pages - left, job.heap.pages);
          Copied copied;
          step(worker, job, [&] { copied = copy_piece(worker.db, job, start); });
          if (copied.pages == 0) break;
          left -= copied.pages;
          throttle.pace(copied.rows);
        }
      }
    } catch (...) {
      failed = true;
      throw;
    }
  });
}

Tasks index_tasks(const TableCopy& job) {
  std::vector<IndexStatement> indexes = job.definition.indexes;
  if (job.key() == nullptr) {
    // Until the swap, this stands in for a key when a deleted row is looked for.
    indexes.push_back({"ebbkeep_finder", fmt::format("CREATE INDEX ebbkeep_finder ON {} ({}, {})", job.copy(),
                                                     job.time(), job.hash("", true))});
  }
  Tasks tasks{[&job](Session& session) {
    for (const IndexStatement& index : job.definition.indexes) {
      if (index.backs_constraint) build(session, job, index);
    }
  }};
  for (const IndexStatement& index : indexes) {
    if (!index.backs_constraint) tasks.emplace_back([&job, index](Session& session) { build(session, job, index); });
  }
  return tasks;
}

}  // namespace ebbkeep::online
