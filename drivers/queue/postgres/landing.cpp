#include "drivers/queue/postgres/landing.h"

#include <map>
#include <utility>

#include <fmt/format.h>

#include "core/drain/bisect.h"
#include "drivers/queue/postgres/queued_sql.h"
#include "drivers/queue/queue.h"

namespace ebbkeep::postgres {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto time_allowed = std::chrono::seconds{15};
constexpr std::size_t held_failures = 500;

/// SQL for when a JSON value of the time column is, for the table `t`.
std::string moment_sql(std::string_view value) {
  return fmt::format("ebbkeep.try_moment({}, t.time_type, t.time_unit, t.time_zone)", value);
}

/// `targetdate` is only the writer's hint. On a failed row it must be right, for later writes to find the row by it.
std::string true_date_sql() {
  return fmt::format("coalesce(date_trunc('second', {} AT TIME ZONE 'UTC'), targetdate)",
                     moment_sql("ebbkeep.try_cast(q.data::text, NULL::jsonb) -> t.time_column"));
}

class Landing {
 public:
  Landing(Session& session, const QueuedTable& backlog, const ChunkBacklog& stretch)
      : db_(session.db), backlog_(backlog), stretch_(stretch), target_(target_sql(db_, backlog)) {}

  Landed run(IdRange& left, std::size_t count, const std::function<void()>& make_way) {
    while (count > 0 && !left.empty() && landed_.complete) {
      const std::vector<std::int64_t> ids = left.take(std::min(count, most_ids));
      count -= ids.size();
      const std::vector<Row> steps = read_queued(db_, [&](bool careful) { return steps_sql(ids, careful); });
      if (!deadline_) {
        make_way();
        deadline_ = Clock::now() + time_allowed;
      }
      for (const Row& step : steps) {
        if (landed_.complete) take_step(step[0].maybe_text(), parse_ids(step[1].text()));
      }
      store_failures();
      if (!written_.empty()) retire(ids_sql(written_));
      landed_.written += std::ssize(std::exchange(written_, {}));
    }
    return landed_;
  }

 private:
  struct Upsert {
    std::string sql;
    std::optional<std::string> error;  ///< Why no row that names these columns can be written.
  };

  std::string steps_sql(Ids ids, bool careful) {
    const std::string sql = db_.value(fmt::format("SELECT ebbkeep.steps_sql({}, $1, $2)", target_),
                                      {source_sql(backlog_, "(TABLE wanted)::bigint[]", careful), careful})
                                .text();
    return fmt::format("WITH wanted AS MATERIALIZED (SELECT {}) SELECT * FROM ({}) steps", ids_sql(ids), sql);
  }

  const Upsert& upsert_for(const std::string& columns) {
    const auto [entry, fresh] = upserts_.try_emplace(columns);
    Upsert& upsert = entry->second;
    if (!fresh) return upsert;
    upsert.error = try_rows(
        db_,
        [&] {
          upsert.sql = db_.value(fmt::format("SELECT ebbkeep.upsert_sql({}, $1, $2, $3)", target_),
                                 {columns, source_sql(backlog_, "(SELECT $1::bigint[])::bigint[]"),
                                  within_sql(db_, backlog_, stretch_)})
                           .text();
        },
        unknown_column);
    return upsert;
  }

  void take_step(const std::optional<std::string>& columns, Ids ids) {
    if (stretch_.expired) return fail(ids, std::string(expired_error));
    if (!columns) return fail(ids, "the row is not a JSON object that PostgreSQL can read");
    const Upsert& upsert = upsert_for(*columns);
    if (upsert.error) return fail(ids, *upsert.error);

    const auto attempt = [&](std::size_t first, std::size_t last) {
      const Ids tried = ids.subspan(first, last - first);
      const auto error = try_rows(db_, [&] { db_.run(upsert.sql, {fmt::format("{{{}}}", fmt::join(tried, ","))}); });
      if (!error) written_.insert(written_.end(), tried.begin(), tried.end());
      if (error && tried.size() == 1) fail(tried, *error);
      return !error;
    };
    const auto proceed = [&] {
      return Clock::now() < deadline_ || (written_.empty() && landed_.written + landed_.failed == 0);
    };
    landed_.complete = bisect_failures(ids.size(), ids.size(), attempt, proceed) == ids.size();
  }

  void fail(Ids ids, const std::string& error) {
    failures_.push_back(fmt::format("('{{{}}}'::bigint[], {})", fmt::join(ids, ","), db_.literal(error)));
    unstored_ += static_cast<std::int64_t>(ids.size());
    landed_.failed += static_cast<std::int64_t>(ids.size());
    if (failures_.size() >= held_failures) store_failures();
  }

  void store_failures() {
    if (failures_.empty()) return;
    expect(unstored_,
           fmt::format(
               "UPDATE {} q SET status = 2, processedat = now(), errormessage = left(f.error, 2000), "
               "targetdate = {} FROM (VALUES {}) f (ids, error), {} t WHERE q.id = ANY (f.ids) AND q.status + 0 = 0",
               backlog_.queue, true_date_sql(), fmt::join(failures_, ", "), target_));
    failures_.clear();
    unstored_ = 0;
  }

  void retire(const std::string& ids) {
    const Row needs = db_.rows(fmt::format("SELECT t.feeds, EXISTS (SELECT FROM {} WHERE {}) FROM {} t", backlog_.queue,
                                           nearby_failures_sql(), target_))
                          .at(0);
    if (needs[0].flag()) note_late(ids);
    if (needs[1].flag() && !backlog_.rule().conflict.empty()) note_superseded(ids);
    expect(static_cast<std::int64_t>(written_.size()),
           fmt::format("DELETE FROM {} WHERE id = ANY ({}) AND status + 0 = 0", backlog_.queue, ids));
  }

  void note_late(const std::string& ids) {
    db_.run(
        fmt::format("SELECT ebbkeep.note_late(relation, min(moment), max(moment)) "
                    "FROM (SELECT t.relation, {} AS moment FROM {} t, {} OFFSET 0) landed "
                    "GROUP BY relation, date_trunc('day', moment)",
                    moment_sql("q.data -> t.time_column"), target_, source_sql(backlog_, ids)));
  }

  /// Failed rows that may share a key with the stretch's. A day is more than any clock is away from UTC.
  [[nodiscard]] std::string nearby_failures_sql() const {
    std::string sql = fmt::format("{} AND tablename = {}", retriable_sql, db_.literal(backlog_.name()));
    if (!backlog_.key_has_time() || !stretch_.oldest) return sql;
    const auto edge = [&](const std::optional<std::string>& time, std::string_view shift, std::string_view otherwise) {
      return fmt::format("(SELECT coalesce({} AT TIME ZONE 'UTC' + interval '{}', '{}') FROM {} t)",
                         moment_sql(fmt::format("to_jsonb({}::text)", db_.literal(time))), shift, otherwise, target_);
    };
    return fmt::format("{} AND targetdate BETWEEN {} AND {}", sql, edge(stretch_.oldest, "-1 day", "-infinity"),
                       edge(stretch_.newest, "1 day", "infinity"));
  }

  void note_superseded(const std::string& ids) {
    read_queued(db_, [&](bool careful) {
      const auto& key = backlog_.rule().conflict;
      std::vector<std::string> names;
      for (std::size_t i = 0; i < key.size(); ++i) names.push_back(fmt::format("k{}", i));
      return fmt::format(fmt::runtime(sql_file("queue/postgres/supersede.sql")), fmt::arg("queue", backlog_.queue),
                         fmt::arg("names", fmt::join(names, ", ")), fmt::arg("failed", nearby_failures_sql()),
                         fmt::arg("failed_key", fmt::join(values_sql(db_, backlog_, key, true), ", ")),
                         fmt::arg("landed_key", fmt::join(values_sql(db_, backlog_, key, careful), ", ")),
                         fmt::arg("landed", source_sql(backlog_, ids)), fmt::arg("note", db_.literal(superseded_note)));
    });
  }

  // Queued rows are not locked when read. That each is still ours to change is what makes it land only once.
  void expect(std::int64_t rows, const std::string& sql) {
    if (db_.run(sql).affected != rows) {
      throw DatabaseError(Fault::conflict, "", "something else is taking rows from the queue; stop it");
    }
  }

  Connection& db_;
  const QueuedTable& backlog_;
  const ChunkBacklog& stretch_;
  std::string target_;
  std::optional<Clock::time_point> deadline_;  ///< Set once the way is made.
  std::map<std::string, Upsert> upserts_;
  std::vector<std::int64_t> written_;  ///< Not yet removed from the queue.
  std::vector<std::string> failures_;  ///< Rows for VALUES.
  std::int64_t unstored_ = 0;
  Landed landed_;
};

}  // namespace

void date_failed_rows(Session& session, const QueuedTable& backlog) {
  if (!backlog.key_has_time()) return;
  Transaction transaction(session.db);
  use_drain_settings(session);
  session.db.run(
      fmt::format("UPDATE {0} q SET targetdate = {1} FROM {2} t WHERE {3} AND tablename = t.name "
                  "AND targetdate IS DISTINCT FROM {1}",
                  backlog.queue, true_date_sql(), target_sql(session.db, backlog), retriable_sql));
  transaction.commit();
}

Landed land(Session& session, const QueuedTable& backlog, const ChunkBacklog& stretch, IdRange& ids, std::size_t count,
            const std::function<void()>& make_way) {
  return Landing(session, backlog, stretch).run(ids, count, make_way);
}

}  // namespace ebbkeep::postgres
