#include "drivers/queue/postgres/pending_rows.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <tuple>

#include <fmt/format.h>

#include "drivers/db/time_sql.h"
#include "drivers/queue/postgres/queued_sql.h"

namespace ebbkeep::postgres {
namespace {

/// The memory at which listing stops. The more rows are listed, the less often each chunk is opened.
constexpr std::size_t most_bytes = std::size_t{3} << 20;

/// The starts and ends of the ranges of time that have chunks. Chunks of different space partitions that overlap
/// share a range.
std::vector<std::int64_t> boundaries(const std::vector<Chunk>& chunks) {
  std::vector<std::int64_t> bounds;
  for (const Chunk& chunk : chunks) {
    if (!bounds.empty() && chunk.start < bounds.back()) {
      bounds.back() = std::max(bounds.back(), chunk.end);
    } else {
      bounds.insert(bounds.end(), {chunk.start, chunk.end});
    }
  }
  return bounds;
}

std::int64_t chunk_length(const Table& table) {
  const auto& hypertable = table.relation.hypertable;
  if (!hypertable) return 1;
  return hypertable->chunk_ticks.value_or(hypertable->chunk_length.value_or(Duration{1}).count());
}

/// Reads the queue a page at a time, and adds each page's rows to their backlogs.
class Sorter {
 public:
  Sorter(Session& session, const QueuedTable& queued)
      : session_(session),
        db_(session.db),
        queued_(queued),
        chunks_(list_chunks(session, queued.table)),
        bounds_(boundaries(chunks_)),
        // Rows queued while the pages are read are left out: a later page could show one without an earlier write of
        // its key.
        last_id_(db_.value("SELECT coalesce(max(id), 0) FROM " + queued.queue.table).integer()),
        expired_(queued.cutoff ? fmt::format("{} AND t < {}", dated_sql(db_.dialect(), queued.time, "t"),
                                             cutoff_literal(session, queued.time, *queued.cutoff))
                               : "false") {}

  /// False when it was the last.
  bool read_page() {
    // Left to itself, the planner might sort the whole backlog again for each page.
    if (reached_) db_.run("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off");
    std::size_t rows = 0;
    for (const Row& row : read_queued(session_, [&](bool careful) { return page_sql(careful); })) rows += add(row);
    return rows == most_ids;
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  std::vector<ChunkBacklog> take() {
    std::vector<ChunkBacklog> backlogs;
    for (auto& [place, entry] : entries_) backlogs.push_back(std::move(entry.backlog));
    std::ranges::stable_sort(backlogs, std::greater{},
                             [](const ChunkBacklog& each) { return std::pair(each.expired, each.ids.size()); });
    return backlogs;
  }

 private:
  struct Entry {
    ChunkBacklog backlog;
    long double oldest = 0;  ///< The backlog's `oldest` as a number that sorts exactly; likewise the next.
    long double newest = 0;
  };

  std::string page_sql(bool careful) {
    const std::string name = db_.literal(queued_.name());
    const std::string wanted = reached_
                                   ? fmt::format("id > {} AND status + 0 = 0 AND tablename || '' = {}", *reached_, name)
                                   : "status = 0 AND tablename = " + name;
    const std::string source = fmt::format(
        "(SELECT id, {} FROM (SELECT id, data FROM {} WHERE {} AND id <= {} ORDER BY id LIMIT {}) page OFFSET 0) "
        "q (id, data)",
        data_sql(careful), queued_.queue.table, wanted, last_id_, most_ids);
    const TimeColumn& time = queued_.time;
    const auto number = [&](const std::string& value) {
      return time.is_epoch() ? value : "extract(epoch FROM " + value + ")";
    };
    return fmt::format(fmt::runtime(sql_file("queue/postgres/pending_rows.sql")),
                       fmt::arg("time", columns_sql(db_, queued_, {time.name}, careful).at(0).value),
                       fmt::arg("source", source), fmt::arg("expired", expired_), fmt::arg("oldest", number("min(t)")),
                       fmt::arg("newest", number("max(t)")),
                       fmt::arg("tick", queued_.table.relation.hypertable ? tick_sql(time, "t") : "NULL::bigint"),
                       fmt::arg("bounds", fmt::join(bounds_, ",")), fmt::arg("length", chunk_length(queued_.table)));
  }

  Entry& entry_for(const Row& row) {
    const auto slot = static_cast<std::size_t>(row["slot"].maybe_integer().value_or(0));
    const auto [found, fresh] = entries_.try_emplace({row["expired"].flag(), slot, row["start"].maybe_integer()});
    ChunkBacklog& backlog = found->second.backlog;
    if (!fresh) return found->second;
    bytes_ += 2 * sizeof(Entry);
    backlog.expired = row["expired"].flag();
    backlog.start = row["start"].maybe_integer();
    if (slot % 2 == 1) {
      backlog.start = bounds_[slot - 1];
      backlog.chunks.assign(std::ranges::lower_bound(chunks_, bounds_[slot - 1], {}, &Chunk::start),
                            std::ranges::lower_bound(chunks_, bounds_[slot], {}, &Chunk::start));
    }
    return found->second;
  }

  /// Takes in a row of pending_rows.sql, and returns how many queued rows it stands for.
  std::size_t add(const Row& row) {
    Entry& entry = entry_for(row);
    ChunkBacklog& backlog = entry.backlog;
    const std::vector<std::int64_t> ids = parse_ids(row["ids"].text());
    bytes_ -= backlog.ids.bytes();
    for (const std::int64_t id : ids) backlog.ids.push_back(id);
    bytes_ += backlog.ids.bytes();
    reached_ = std::max(reached_, std::optional(ids.back()));
    if (row["oldest"].null()) return ids.size();

    const bool first = !backlog.oldest;
    if (const long double oldest = std::strtold(row["oldest_number"].text().c_str(), nullptr);
        first || oldest < entry.oldest) {
      entry.oldest = oldest;
      backlog.first_tick = row["first_tick"].maybe_integer();
      backlog.oldest = row["oldest"].text();
    }
    if (const long double newest = std::strtold(row["newest_number"].text().c_str(), nullptr);
        first || newest > entry.newest) {
      entry.newest = newest;
      backlog.last_tick = row["last_tick"].maybe_integer();
      backlog.newest = row["newest"].text();
    }
    return ids.size();
  }

  Session& session_;
  Connection& db_;
  const QueuedTable& queued_;
  std::vector<Chunk> chunks_;
  std::vector<std::int64_t> bounds_;
  std::int64_t last_id_;
  std::string expired_;
  std::optional<std::int64_t> reached_;
  std::map<std::tuple<bool, std::size_t, std::optional<std::int64_t>>, Entry> entries_;
  std::size_t bytes_ = 0;
};

/// Records the chunks for compaction before any is written, because a write that is rolled back leaves dead space too.
void note_touched(Connection& db, const QueuedTable& queued, const std::vector<ChunkBacklog>& backlogs) {
  std::vector<std::string> notes;
  for (const ChunkBacklog& backlog : backlogs) {
    if (backlog.first_tick && backlog.last_tick && !backlog.expired) {
      notes.push_back(fmt::format("($1, {}, {}, 0)", *backlog.first_tick, *backlog.last_tick));
    }
  }
  if (notes.empty() || !queued.table.relation.hypertable.value().layout) return;
  db.run(fmt::format("INSERT INTO ebbkeep.unsettled (name, first_tick, last_tick, rewritten) VALUES {}",
                     fmt::join(notes, ", ")),
         {queued.name()});
}

}  // namespace

PendingRows sort_pending_rows(Session& session, const QueuedTable& queued) {
  Connection& db = session.db;
  Transaction transaction(db);
  use_drain_settings(session);
  db.run("INSERT INTO ebbkeep.retry_counts VALUES ($1) ON CONFLICT DO NOTHING", {queued.name()});
  PendingRows found;
  const Row state = db.row(
      "SELECT retries, nullif((ebbkeep.declared_target(name)).relation, $2::regclass)::regclass AS other "
      "FROM ebbkeep.retry_counts WHERE name = $1",
      {queued.name(), db.quote(queued.table.relation.name)});
  if (!state["other"].null()) {
    throw std::runtime_error(fmt::format(
        "the rows queued under this name are for {}; declare this table with its schema", state["other"].text()));
  }
  found.retries = state["retries"].integer();
  Sorter sorter(session, queued);
  do {
    found.partial = sorter.read_page();
  } while (found.partial && sorter.bytes() < most_bytes);
  found.backlogs = sorter.take();
  note_touched(db, queued, found.backlogs);
  transaction.commit();
  return found;
}

}  // namespace ebbkeep::postgres
