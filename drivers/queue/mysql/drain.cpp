#include <algorithm>

#include <fmt/format.h>

#include "core/drain/bisect.h"
#include "drivers/queue/backend.h"
#include "drivers/queue/mysql/failed_rows.h"
#include "drivers/queue/row_errors.h"

namespace ebbkeep::mysql {
namespace {

using namespace std::chrono_literals;

constexpr int round_pages = 25;

/// One transaction's worth of a table's pending rows.
class Page {
 public:
  Page(Session& session, const QueuedTable& queued, RowSql& sql, ErrorJudge& judge, Contention contention)
      : session_(session), db_(session.db), queued_(queued), sql_(sql), judge_(judge), contention_(contention) {}

  /// `more` is set unless no row was pending.
  DrainReport run() {
    Transaction transaction(db_);
    report_.converting = !hold_off_conversion(session_, queued_.table);
    if (report_.converting) return report_;
    report_.more = !transaction.try_lock("drain " + queued_.name());
    if (report_.more) return report_;
    const std::vector<std::int64_t> ids = page_of_queue(session_, queued_.queue.table, pending_sql());
    if (ids.empty()) return report_;

    write(read(ids));
    if (!written_.empty()) {
      mark_superseded(session_, queued_, sql_, written_);
      std::vector<std::int64_t> done(written_.size());
      std::ranges::transform(written_, done.begin(), &JsonRow::place);
      db_.run(fmt::format("DELETE FROM {} WHERE id IN ({})", queued_.queue.table, fmt::join(done, ",")));
    }
    report_.written_rows = std::ssize(written_);
    queued_.log_rows(session_, report_);
    transaction.commit();
    report_.more = true;
    return report_;
  }

 private:
  [[nodiscard]] std::string pending_sql() const { return "status = 0 AND tablename = " + db_.literal(queued_.name()); }

  [[nodiscard]] std::string select_sql(const std::vector<std::int64_t>& ids) const {
    return fmt::format("SELECT id, data FROM {} FORCE INDEX (PRIMARY) WHERE id IN ({}) AND status = 0 ORDER BY id",
                       queued_.queue.table, fmt::join(ids, ","));
  }

  std::vector<JsonRow> read(const std::vector<std::int64_t>& ids) {
    std::vector<JsonRow> rows;
    for (const Row& stored : db_.rows(select_sql(ids) + " FOR UPDATE")) {
      try {
        rows.push_back(read_queued_row(queued_.queue, stored));
      } catch (const std::invalid_argument& error) {
        fail({.place = stored["id"].integer()}, fmt::format("the row cannot be read: {}", error.what()));
        continue;
      }
      const std::optional<Instant> time = sql_.readable_moment(rows.back());
      if (time && *time != Instant{} && expired(*time)) {
        fail(rows.back(), expired_error);
        rows.pop_back();
      }
    }
    return rows;
  }

  /// Only what a purge would delete: a date once its whole day is past, and a time of no known zone in every zone.
  [[nodiscard]] bool expired(Instant time) const {
    if (!queued_.cutoff) return false;
    const TimeColumn& column = queued_.time;
    const Instant cutoff =
        column.zoneless() && !column.zone ? column.earliest_reading(*queued_.cutoff) : *queued_.cutoff;
    return column.whole_days() ? time + 24h <= cutoff : time < cutoff;
  }

  void write(const std::vector<JsonRow>& rows) {
    const auto attempt = [&](std::size_t first, std::size_t last) {
      const JsonRows tried = JsonRows(rows).subspan(first, last - first);
      const auto write_tried = [&] {
        sql_.write(tried);
        return true;
      };
      const std::optional<DatabaseError> error = try_rows(session_, write_tried, contention_);
      if (!error) {
        written_.insert(written_.end(), tried.begin(), tried.end());
        judge_.note_written();
      } else if (tried.size() == 1) {
        judge(tried.front(), *error);
      }
      return !error;
    };
    bisect_failures(rows.size(), rows.size(), attempt, [&] { return !report_.error; });
  }

  void judge(const JsonRow& row, const DatabaseError& error) {
    // The newest row comes first, so that any later write is tried.
    const auto list = [&](std::size_t most) {
      std::vector<std::int64_t> ids;
      for (const Row& other : db_.rows(fmt::format(
               "SELECT id FROM {} WHERE {} AND id <> {} ORDER BY id = max(id) OVER () DESC, RAND() LIMIT {}",
               queued_.queue.table, pending_sql(), row.place, most))) {
        ids.push_back(other["id"].integer());
      }
      return ids;
    };
    const auto write_other = [&](std::int64_t id) {
      for (const Row& stored : db_.rows(select_sql({id}))) {
        try {
          const JsonRow other = read_queued_row(queued_.queue, stored);
          sql_.write({&other, 1});
          return true;
        } catch (const std::invalid_argument&) {
          // A row that is not JSON says nothing of the table.
        }
      }
      return false;
    };
    if (judge_.blames_row(session_, error, {list, write_other}, contention_)) {
      fail(row, error.what());
    } else {
      report_.error = table_error(error);
    }
  }

  void fail(const JsonRow& row, std::string_view error) {
    mark_failed(db_, queued_, sql_, row, error);
    ++report_.failed_rows;
  }

  Session& session_;
  Connection& db_;
  const QueuedTable& queued_;
  RowSql& sql_;
  ErrorJudge& judge_;
  Contention contention_;
  std::vector<JsonRow> written_;
  DrainReport report_;
};

void require_rollback(Session& session, const QueuedTable& queued) {
  const Value engine = session.db.value(
      "SELECT ENGINE FROM information_schema.TABLES JOIN information_schema.ENGINES USING (ENGINE) "
      "WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1 AND TRANSACTIONS <> 'YES'",
      {queued.queue.name.name});
  if (queued.table.relation.transactional && engine.null()) return;
  const std::string table = engine.null() ? session.db.quote(queued.table.relation.name) : queued.queue.table;
  throw std::runtime_error(
      fmt::format("{0} cannot roll back, so a row could be written twice; ALTER TABLE {0} ENGINE = InnoDB", table));
}

}  // namespace

void drain_round(Session& session, const QueuedTable& queued, DrainReport& report) {
  require_rollback(session, queued);
  RowSql sql(session, queued, session.config.queue.time_zone);
  Throttle throttle(session);
  ErrorJudge judge;
  Contention contention = Contention::transient;
  for (int pages = 0; pages < round_pages && !report.error && !(report.hold = throttle.hold()); ++pages) {
    DrainReport page;
    retry_rows(session, contention, [&] { page = Page(session, queued, sql, judge, contention).run(); });
    report.more = false;
    report.add(page);
    if (page.finished_rows() == 0) return;
    queued.on_done(page.finished_rows());
    throttle.pace(page.written_rows);
  }
}

}  // namespace ebbkeep::mysql
