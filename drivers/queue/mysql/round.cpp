#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/drain/bisect.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/queue/backlog.h"
#include "drivers/queue/mysql/row_sql.h"
#include "drivers/queue/queue.h"

namespace ebbkeep::mysql {
namespace {

using namespace std::chrono_literals;

constexpr int round_pages = 25;

/// One transaction's worth of a table's backlog.
class Page {
 public:
  Page(Session& session, const QueuedTable& backlog, RowSql& sql)
      : session_(session), db_(session.db), backlog_(backlog), sql_(sql) {}

  /// `more` is set unless the backlog was empty.
  DrainReport run() {
    Transaction transaction(db_);
    report_.converting = !hold_off_conversion(session_, backlog_.table);
    if (report_.converting) return report_;
    report_.more = !transaction.try_lock("drain " + backlog_.name());
    if (report_.more) return report_;
    const std::vector<std::int64_t> ids = page_of_queue(session_, backlog_.queue, "status = 0 AND " + of_table());
    if (ids.empty()) return report_;

    write(read(ids));
    if (!written_.empty()) {
      if (!backlog_.rule().conflict.empty()) note_superseded();
      std::vector<std::int64_t> done(written_.size());
      std::ranges::transform(written_, done.begin(), &JsonRow::place);
      db_.run(fmt::format("DELETE FROM {} WHERE id IN ({})", backlog_.queue, fmt::join(done, ",")));
    }
    transaction.commit();
    report_.written_rows = std::ssize(written_);
    report_.more = true;
    return report_;
  }

  /// Corrects the `targetdate` of rows that something else failed.
  void date_failed_rows() {
    for_each_failed("true", [&](const JsonRow& failed, const Value& hint) {
      if (hint.maybe_text() == format_wall_time(second_of(failed)) || !readable_moment(failed)) return;
      db_.run(fmt::format("UPDATE {} SET targetdate = {} WHERE id = {}", backlog_.queue, true_date_sql(failed),
                          failed.place));
    });
  }

 private:
  [[nodiscard]] std::string of_table() const { return "tablename = " + db_.literal(backlog_.name()); }

  [[nodiscard]] std::string select_sql(const std::vector<std::int64_t>& ids, int status) const {
    return fmt::format(
        "SELECT id, data, LEFT(targetdate, 19) FROM {} FORCE INDEX (PRIMARY) WHERE id IN ({}) AND status = {} ORDER BY "
        "id",
        backlog_.queue, fmt::join(ids, ","), status);
  }

  std::vector<JsonRow> read(const std::vector<std::int64_t>& ids) {
    std::vector<JsonRow> rows;
    for (const Row& queued : db_.rows(select_sql(ids, 0) + " FOR UPDATE")) {
      try {
        rows.push_back(parse_row(queued[0].integer(), queued[1].maybe_text().value_or("null")));
      } catch (const std::invalid_argument& error) {
        fail({.place = queued[0].integer()}, fmt::format("the row cannot be read: {}", error.what()));
        continue;
      }
      const std::optional<Instant> time = readable_moment(rows.back());
      if (time && *time != Instant{} && expired(*time)) {
        fail(rows.back(), expired_error);
        rows.pop_back();
      }
    }
    return rows;
  }

  std::optional<Instant> readable_moment(const JsonRow& row) {
    try {
      return sql_.moment(row);
    } catch (const DatabaseError& error) {
      if (error.fault() != Fault::bad_row) throw;
      return std::nullopt;
    }
  }

  /// Only what a purge would delete: a date once its whole day is past, and a time of no known zone on either clock.
  [[nodiscard]] bool expired(Instant time) const {
    if (!backlog_.cutoff) return false;
    const TimeColumn& column = backlog_.time;
    Instant cutoff = *backlog_.cutoff;
    if (column.kind != TimeKind::instant && !column.is_epoch() && !column.zone) {
      cutoff = std::min(cutoff, sql_.wall_time(cutoff, std::nullopt));
    }
    return column.kind == TimeKind::date ? time + 24h <= cutoff : time < cutoff;
  }

  void write(const std::vector<JsonRow>& rows) {
    const auto attempt = [&](std::size_t first, std::size_t last) {
      const JsonRows tried = JsonRows(rows).subspan(first, last - first);
      const auto error = try_rows(db_, [&] { sql_.write(tried); });
      if (!error) written_.insert(written_.end(), tried.begin(), tried.end());
      if (error && tried.size() == 1) fail(tried.front(), *error);
      return !error;
    };
    bisect_failures(rows.size(), rows.size(), attempt, [] { return true; });
  }

  // `targetdate` is only the writer's hint. On a failed row it must be right, for later writes to find the row by it.
  std::string true_date_sql(const JsonRow& row) {
    const std::optional<Instant> time = readable_moment(row);
    // The column may be a TIMESTAMP, with no room for a time outside these.
    const bool storable = time && *time > Instant{1s} && *time < Instant{std::chrono::seconds{INT32_MAX}};
    return storable ? db_.time_literal(std::chrono::floor<std::chrono::seconds>(*time)) : "targetdate";
  }

  void fail(const JsonRow& row, std::string_view error) {
    db_.run(fmt::format("UPDATE IGNORE {} SET status = 2, processedat = NOW(), errormessage = LEFT($1, 2000), "
                        "targetdate = {} WHERE id = {}",
                        backlog_.queue, true_date_sql(row), row.place),
            {error});
    ++report_.failed_rows;
  }

  /// Visits the readable failed rows that are not yet superseded and meet a condition, with their `targetdate`.
  void for_each_failed(const std::string& condition, const std::function<void(const JsonRow&, const Value&)>& visit) {
    for (std::int64_t after = INT64_MIN + 1;;) {
      const auto ids =
          page_of_queue(session_, backlog_.queue,
                        fmt::format("{} AND {} AND {} AND id > {}", retriable_sql, of_table(), condition, after));
      if (ids.empty()) return;
      after = ids.back();
      for (const Row& failed : db_.rows(select_sql(ids, 2))) {
        try {
          visit(parse_row(failed[0].integer(), failed[1].maybe_text().value_or("null")), failed[2]);
        } catch (const std::invalid_argument&) {
          // It has no key.
        } catch (const DatabaseError& error) {
          if (error.fault() != Fault::bad_row) throw;
        }
      }
    }
  }

  /// Rows can share a key only if they share this.
  Instant second_of(const JsonRow& row) {
    const Instant time = backlog_.key_has_time() ? readable_moment(row).value_or(Instant{}) : Instant{};
    return std::chrono::floor<std::chrono::seconds>(time);
  }

  void note_superseded() {
    std::multimap<Instant, const JsonRow*> landed;
    for (const JsonRow& row : written_) landed.emplace(second_of(row), &row);
    std::string nearby = fmt::format("id < {}", written_.back().place);
    if (backlog_.key_has_time()) {
      nearby += fmt::format(" AND targetdate BETWEEN {} AND {}", db_.time_literal(landed.begin()->first - 24h),
                            db_.time_literal(landed.rbegin()->first + 24h));
    }
    for_each_failed(nearby, [&](const JsonRow& failed, const Value&) { note_if_superseded(failed, landed); });
  }

  // The table compares the keys, since only it knows their types and collations.
  void note_if_superseded(const JsonRow& failed, const std::multimap<Instant, const JsonRow*>& landed) {
    std::vector<std::string> later;
    for (auto [each, end] = landed.equal_range(second_of(failed)); each != end; ++each) {
      if (each->second->place < failed.place) continue;
      if (const auto key = sql_.key_sql(*each->second)) later.push_back(*key);
    }
    const std::optional<std::string> key = sql_.key_sql(failed);
    if (!key || later.empty()) return;
    const std::string same = fmt::format("SELECT 1 FROM {} WHERE {} AND ({}) LIMIT 1",
                                         db_.quote(backlog_.table.relation.name), *key, join(later, " OR "));
    if (db_.rows(same).empty()) return;
    db_.run(fmt::format("UPDATE {} SET errormessage = CONCAT($1, coalesce(errormessage, '')) WHERE id = {}",
                        backlog_.queue, failed.place),
            {superseded_note});
  }

  Session& session_;
  Connection& db_;
  const QueuedTable& backlog_;
  RowSql& sql_;
  std::vector<JsonRow> written_;
  DrainReport report_;
};

void require_rollback(Session& session, const QueuedTable& backlog) {
  const Value engine = session.db.value(
      "SELECT ENGINE FROM information_schema.TABLES JOIN information_schema.ENGINES USING (ENGINE) "
      "WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = $1 AND TRANSACTIONS <> 'YES'",
      {session.locate(session.config.queue.table).name});
  if (backlog.table.relation.transactional && engine.null()) return;
  const std::string table = engine.null() ? session.db.quote(backlog.table.relation.name) : backlog.queue;
  throw std::runtime_error(
      fmt::format("{0} cannot roll back, so a row could land twice; ALTER TABLE {0} ENGINE = InnoDB", table));
}

}  // namespace

void drain_round(Session& session, const QueuedTable& backlog, DrainReport& report) {
  require_rollback(session, backlog);
  RowSql sql(session, backlog.table, session.config.queue.time_zone);
  if (backlog.key_has_time()) with_retry(session, [&] { Page(session, backlog, sql).date_failed_rows(); });
  Throttle throttle(session);
  for (int pages = 0; pages < round_pages && !(report.hold = throttle.hold()); ++pages) {
    DrainReport page;
    with_retry(
        session, [&] { page = Page(session, backlog, sql).run(); }, 6);
    report.more = false;
    report.add(page);
    if (page.written_rows + page.failed_rows == 0) return;
    backlog.on_done(page.written_rows + page.failed_rows);
    throttle.pace(page.written_rows);
  }
}

}  // namespace ebbkeep::mysql
