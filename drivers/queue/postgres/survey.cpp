#include "drivers/queue/postgres/survey.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <tuple>

#include <fmt/format.h>

#include "drivers/db/time_sql.h"
#include "drivers/queue/postgres/queued_sql.h"

namespace ebbkeep::postgres {
namespace {

/// The memory at which a survey stops. The more rows it covers, the less often each chunk is opened.
constexpr std::size_t most_bytes = std::size_t{3} << 20;

/// The starts and ends of the stretches of time that have chunks. Chunks of different space partitions that overlap
/// share a stretch.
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

/// Reads the queue a page at a time, and adds each page's rows to their stretches.
class Sorter {
 public:
  Sorter(Session& session, const QueuedTable& backlog)
      : db_(session.db),
        backlog_(backlog),
        chunks_(list_chunks(session, backlog.table)),
        bounds_(boundaries(chunks_)),
        // Whatever was written before a row up to this one began is committed by now, so no page can miss it.
        last_id_(db_.value("SELECT coalesce(max(id), 0) FROM " + backlog.queue).integer()),
        expired_(backlog.cutoff ? fmt::format("{} AND t < {}", dated_sql(db_.dialect(), backlog.time, "t"),
                                              cutoff_literal(session, backlog.time, *backlog.cutoff))
                                : "false") {}

  /// False when it was the last.
  bool read_page() {
    // Left to itself, the planner might sort the whole backlog again for each page.
    if (reached_) db_.run("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off");
    std::size_t rows = 0;
    for (const Row& row : read_queued(db_, [&](bool careful) { return page_sql(careful); })) rows += add(row);
    return rows == most_ids;
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  std::vector<ChunkBacklog> take() {
    std::vector<ChunkBacklog> stretches;
    for (auto& [place, entry] : entries_) stretches.push_back(std::move(entry.stretch));
    std::ranges::stable_sort(stretches, std::greater{},
                             [](const ChunkBacklog& each) { return std::pair(each.expired, each.ids.size()); });
    return stretches;
  }

 private:
  struct Entry {
    ChunkBacklog stretch;
    long double oldest = 0;  ///< The stretch's own, as a number that orders them exactly. So is the next.
    long double newest = 0;
  };

  std::string page_sql(bool careful) {
    const std::string name = db_.literal(backlog_.name());
    const std::string wanted = reached_
                                   ? fmt::format("id > {} AND status + 0 = 0 AND tablename || '' = {}", *reached_, name)
                                   : "status = 0 AND tablename = " + name;
    const std::string source = fmt::format(
        "(SELECT id, {} FROM (SELECT id, data FROM {} WHERE {} AND id <= {} ORDER BY id LIMIT {}) page OFFSET 0) "
        "q (id, data)",
        data_sql(careful), backlog_.queue, wanted, last_id_, most_ids);
    const TimeColumn& time = backlog_.time;
    const auto number = [&](const std::string& value) {
      return time.is_epoch() ? value : "extract(epoch FROM " + value + ")";
    };
    return fmt::format(fmt::runtime(sql_file("queue/postgres/survey.sql")),
                       fmt::arg("time", values_sql(db_, backlog_, {time.name}, careful).at(0)),
                       fmt::arg("source", source), fmt::arg("expired", expired_), fmt::arg("oldest", number("min(t)")),
                       fmt::arg("newest", number("max(t)")),
                       fmt::arg("tick", backlog_.table.relation.hypertable ? tick_sql(time, "t") : "NULL::bigint"),
                       fmt::arg("bounds", fmt::join(bounds_, ",")), fmt::arg("length", chunk_length(backlog_.table)));
  }

  Entry& entry_for(const Row& row) {
    const auto slot = static_cast<std::size_t>(row[2].maybe_integer().value_or(0));
    const auto [found, fresh] = entries_.try_emplace({row[1].flag(), slot, row[3].maybe_integer()});
    ChunkBacklog& stretch = found->second.stretch;
    if (!fresh) return found->second;
    bytes_ += 2 * sizeof(Entry);
    stretch.expired = row[1].flag();
    stretch.start = row[3].maybe_integer();
    if (slot % 2 == 1) {
      stretch.start = bounds_[slot - 1];
      stretch.chunks.assign(std::ranges::lower_bound(chunks_, bounds_[slot - 1], {}, &Chunk::start),
                            std::ranges::lower_bound(chunks_, bounds_[slot], {}, &Chunk::start));
    }
    return found->second;
  }

  /// Takes in a row of survey.sql, and returns how many queued rows it stands for.
  std::size_t add(const Row& row) {
    Entry& entry = entry_for(row);
    ChunkBacklog& stretch = entry.stretch;
    const std::vector<std::int64_t> ids = parse_ids(row[0].text());
    bytes_ -= stretch.ids.bytes();
    for (const std::int64_t id : ids) stretch.ids.push_back(id);
    bytes_ += stretch.ids.bytes();
    reached_ = std::max(reached_, std::optional(ids.back()));
    if (row[6].null()) return ids.size();

    const bool first = !stretch.oldest;
    if (const long double oldest = std::strtold(row[8].text().c_str(), nullptr); first || oldest < entry.oldest) {
      entry.oldest = oldest;
      stretch.first_tick = row[4].maybe_integer();
      stretch.oldest = row[6].text();
    }
    if (const long double newest = std::strtold(row[9].text().c_str(), nullptr); first || newest > entry.newest) {
      entry.newest = newest;
      stretch.last_tick = row[5].maybe_integer();
      stretch.newest = row[7].text();
    }
    return ids.size();
  }

  Connection& db_;
  const QueuedTable& backlog_;
  std::vector<Chunk> chunks_;
  std::vector<std::int64_t> bounds_;
  std::int64_t last_id_;
  std::string expired_;
  std::optional<std::int64_t> reached_;
  std::map<std::tuple<bool, std::size_t, std::optional<std::int64_t>>, Entry> entries_;
  std::size_t bytes_ = 0;
};

/// Noted before any visit, because one that is rolled back leaves dead space too.
void note_unsettled(Connection& db, const QueuedTable& backlog, const std::vector<ChunkBacklog>& stretches) {
  std::vector<std::string> notes;
  for (const ChunkBacklog& stretch : stretches) {
    if (stretch.first_tick && stretch.last_tick && !stretch.expired) {
      notes.push_back(fmt::format("($1, {}, {}, 0)", *stretch.first_tick, *stretch.last_tick));
    }
  }
  if (notes.empty() || !backlog.table.relation.hypertable.value().layout) return;
  db.run(fmt::format("INSERT INTO ebbkeep.unsettled (name, first_tick, last_tick, rewritten) VALUES {}",
                     fmt::join(notes, ", ")),
         {backlog.name()});
}

}  // namespace

PendingRows sort_pending_rows(Session& session, const QueuedTable& backlog) {
  Connection& db = session.db;
  Transaction transaction(db);
  use_drain_settings(session);
  db.run("INSERT INTO ebbkeep.retry_counts VALUES ($1) ON CONFLICT DO NOTHING", {backlog.name()});
  PendingRows found;
  found.retries = db.value("SELECT retries FROM ebbkeep.retry_counts WHERE name = $1", {backlog.name()}).integer();
  Sorter sorter(session, backlog);
  do {
    found.partial = sorter.read_page();
  } while (found.partial && sorter.bytes() < most_bytes);
  found.stretches = sorter.take();
  note_unsettled(db, backlog, found.stretches);
  transaction.commit();
  return found;
}

}  // namespace ebbkeep::postgres
