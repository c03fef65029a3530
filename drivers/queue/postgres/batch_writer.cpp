#include "drivers/queue/postgres/batch_writer.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>
#include <variant>

#include <fmt/format.h>

#include "core/drain/bisect.h"
#include "drivers/queue/postgres/failed_rows.h"
#include "drivers/queue/postgres/queued_sql.h"
#include "drivers/queue/superseded.h"

namespace ebbkeep::postgres {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto time_allowed = std::chrono::seconds{15};
constexpr std::size_t most_held_failures = 500;
constexpr std::size_t worth_sorting = 50;
constexpr std::size_t worth_guessing = 200;

std::string array_text(Ids ids) {
  return fmt::format("{{{}}}", fmt::join(ids, ","));
}

class BatchWriter {
 public:
  explicit BatchWriter(const Batch& batch)
      : batch_(batch),
        db_(batch.session.db),
        queued_(batch.queued),
        target_(target_sql(db_, queued_)),
        traits_(db_.row(fmt::format("SELECT feeds, ebbkeep.may_skip_rows(t) AS may_skip FROM {} t", target_))) {}

  DrainReport run(IdRange& left, std::size_t count, const std::function<void()>& lock_chunks) {
    while (count > 0 && !left.empty() && !report_.more) {
      const std::vector<std::int64_t> ids = left.take(std::min(count, most_ids));
      count -= ids.size();
      std::vector<Row> steps;
      const auto find_steps = [&] {
        steps = read_queued(batch_.session, [&](bool careful) { return steps_sql(ids, careful); });
      };
      expects_one_step_ = expects_one_step_ && ids.size() >= worth_guessing;
      if (!expects_one_step_) find_steps();
      if (!deadline_) {
        lock_chunks();
        deadline_ = Clock::now() + time_allowed;
      }
      if (!queued_.key_has_time()) tell_aggregates("note_replaced", ids);
      if (expects_one_step_ && !(expects_one_step_ = try_as_one_step(ids))) find_steps();
      for (const Row& step : steps) {
        if (!report_.more) take_step(step["columns"].maybe_text(), parse_ids(step["ids"].text()));
      }
      store_failures();
      remove_finished();
    }
    // With nothing to commit, a rollback spares compressing an opened chunk again.
    if (report_.error && report_.finished_rows() == 0) throw std::runtime_error(*report_.error);
    return report_;
  }

 private:
  /// The statement for rows that name some columns, or why no such row can be written.
  using Upsert = std::variant<std::string, DatabaseError>;

  std::string steps_sql(Ids ids, bool careful) {
    const std::string sql = db_.value(fmt::format("SELECT ebbkeep.steps_sql({}, $1, $2)", target_),
                                      {source_sql(queued_, "(TABLE wanted)::bigint[]", careful), careful})
                                .text();
    return fmt::format("WITH wanted AS MATERIALIZED (SELECT {}) SELECT * FROM ({}) steps", ids_sql(ids), sql);
  }

  [[nodiscard]] std::string rows_by_id_sql() const { return source_sql(queued_, "(SELECT $1::bigint[])::bigint[]"); }

  const Upsert& upsert_for(const std::string& columns, bool by_key = false) {
    const std::pair wanted(columns, by_key);
    if (const auto known = upserts_.find(wanted); known != upserts_.end()) return known->second;
    // The table's owner may not read the queue, so a statement that runs with its rights is given the rows.
    const std::string source = batch_.rights.confined()
                                   ? "pg_catalog.jsonb_array_elements($1::jsonb) WITH ORDINALITY q (data, id)"
                                   : rows_by_id_sql();
    std::string sql;
    const std::optional<DatabaseError> error = try_rows(batch_.session, [&] {
      sql = db_.value(fmt::format("SELECT ebbkeep.upsert_sql({}, $1, $2, $3, $4, $5)", target_),
                      {columns, source, within_sql(db_, queued_, batch_.backlog), queued_.queue.of_application, by_key})
                .text();
      return true;
    });
    if (!error) return upserts_.emplace(wanted, sql).first->second;
    const Fault fault = error->fault() == Fault::missing ? Fault::bad_row : error->fault();
    return upserts_.emplace(wanted, DatabaseError(fault, error->code(), error->what())).first->second;
  }

  /// Returns how many rows the server counted.
  std::int64_t run_upsert(const Upsert& upsert, Ids ids) {
    if (const auto* error = std::get_if<DatabaseError>(&upsert)) throw DatabaseError(*error);
    const auto& sql = std::get<std::string>(upsert);
    if (!batch_.rights.confined()) return batch_.rights.run(sql, {array_text(ids)});
    const Value rows = db_.value(
        "SELECT CASE WHEN count(*) < 2 OR sum(octet_length(data::text)) < 4e6 "
        "THEN concat('[', string_agg(data::text, ',' ORDER BY id), ']') END FROM " +
            rows_by_id_sql(),
        {array_text(ids)});
    // Like any error of several rows, this one makes the caller try fewer.
    if (rows.null()) throw DatabaseError(Fault::other, "54000", "the rows are too large to hold at once");
    return batch_.rights.run(sql, {rows});
  }

  /// Writes all the rows if they name the same columns, share no key and are all good, as is usual. Else it writes
  /// none.
  bool try_as_one_step(Ids ids) {
    bool written = false;
    const auto write = [&] {
      const Value sql = db_.value(
          fmt::format("SELECT ebbkeep.upsert_sql({}, ARRAY(SELECT jsonb_object_keys(data) FROM {}), $1, 'true', $2, "
                      "true, $3)",
                      target_, source_sql(queued_, ids_sql(ids.first(1)))),
          {rows_by_id_sql(), queued_.queue.of_application, std::ssize(ids)});
      return written = !sql.null() && batch_.rights.run(sql.text(), {array_text(ids)}) > 0;
    };
    if (!may_proceed() || try_rows(batch_.session, write, batch_.contention) || !written) return false;
    note_finished(ids, 0);
    return true;
  }

  void take_step(const std::optional<std::string>& columns, Ids ids) {
    if (batch_.backlog.expired) return fail(ids, std::string(expired_error));
    if (!columns) return fail(ids, "the row is not a JSON object that PostgreSQL can read");
    const bool complete = write_step(*columns, ids);
    report_.more = !complete || report_.error;
  }

  [[nodiscard]] bool may_proceed() const {
    return !report_.error && (Clock::now() < deadline_ || report_.finished_rows() == 0);
  }

  /// False when it stopped early, as is the next.
  bool write_step(const std::string& columns, Ids ids) {
    if (ids.size() < worth_sorting || !may_proceed()) return bisect(columns, ids, ids.size());
    if (try_upsert(upsert_for(columns, true), ids)) return true;
    const std::vector<std::int64_t> suspects = find_suspects(columns, ids);
    if (suspects.empty()) return bisect(columns, ids, ids.size() / 2);
    std::vector<std::int64_t> others;
    std::ranges::set_difference(ids, suspects, std::back_inserter(others));
    const bool others_good = others.size() > 1 && try_upsert(upsert_for(columns, true), others);
    return (others_good || bisect(columns, others, others.size())) && bisect(columns, suspects, 1);
  }

  // These statements are not sorted, since they would then read all their rows before they met a bad one.
  bool bisect(const std::string& columns, Ids ids, std::size_t largest) {
    const auto attempt = [&](std::size_t first, std::size_t last) {
      return try_upsert(upsert_for(columns), ids.subspan(first, last - first));
    };
    return bisect_failures(ids.size(), largest, attempt, [&] { return may_proceed(); }) == ids.size();
  }

  /// The rows that are best tried alone. Finding a bad row among good ones takes about ten statements.
  std::vector<std::int64_t> find_suspects(const std::string& columns, Ids ids) {
    std::vector<std::int64_t> suspects;
    // The query would run the functions in the table's checks with ebbkeep's rights.
    if (batch_.rights.confined()) return suspects;
    const auto search = [&] {
      const Value sql =
          db_.value(fmt::format("SELECT ebbkeep.suspects_sql({}, $1, $2)", target_), {columns, rows_by_id_sql()});
      if (sql.null()) return false;
      for (const Row& row : db_.rows(sql.text(), {array_text(ids)})) suspects.push_back(row["id"].integer());
      return false;
    };
    try_rows(batch_.session, search, batch_.contention);
    return suspects;
  }

  /// False when it wrote nothing. A single row is then failed, unless the error is the table's.
  bool try_upsert(const Upsert& upsert, Ids ids) {
    std::int64_t skipped = 0;
    bool kept = false;
    const auto write = [&] {
      const std::int64_t stored = run_upsert(upsert, ids);
      if (traits_["may_skip"].flag()) skipped = std::ssize(ids) - stored;
      // A skipped row supersedes nothing, so beside failed rows it must be known which were skipped.
      kept = skipped == 0 || stored == 0 || (failures_.empty() && count_failed_keys(db_, queued_, 1) == 0);
      return kept;
    };
    if (const std::optional<DatabaseError> error = try_rows(batch_.session, write, batch_.contention)) {
      if (ids.size() == 1) judge(ids.front(), *error);
      return false;
    }
    if (kept) note_finished(ids, skipped);
    return kept;
  }

  void note_finished(Ids ids, std::int64_t skipped) {
    std::vector<std::int64_t>& finished = skipped == std::ssize(ids) ? skipped_ : written_;
    finished.insert(finished.end(), ids.begin(), ids.end());
    report_.written_rows += std::ssize(ids) - skipped;
    report_.skipped_rows += skipped;
    batch_.judge.note_written();
  }

  void judge(std::int64_t id, const DatabaseError& error) {
    std::map<std::int64_t, std::string> columns;
    const auto list = [&](std::size_t most) {
      std::vector<std::int64_t> ids;
      for (const Row& row :
           db_.rows(fmt::format(fmt::runtime(sql_file("queue/postgres/neighbours.sql")),
                                fmt::arg("queue", queued_.queue.table), fmt::arg("data", data_sql(true))),
                    {queued_.name(), id, array_text(batch_.backlog.ids.all().sample(20)), static_cast<int>(most)})) {
        ids.push_back(row["id"].integer());
        if (!row["columns"].null()) columns[ids.back()] = row["columns"].text();
      }
      return ids;
    };
    const auto write = [&](std::int64_t other) {
      return columns.contains(other) && run_upsert(upsert_for(columns[other]), {&other, 1}) > 0;
    };
    if (batch_.judge.blames_row(batch_.session, error, {list, write}, batch_.contention)) {
      fail({&id, 1}, error.what());
    } else {
      report_.error = table_error(error);
    }
  }

  void fail(Ids ids, const std::string& error) {
    failures_.push_back({{ids.begin(), ids.end()}, error});
    report_.failed_rows += std::ssize(ids);
    if (failures_.size() >= most_held_failures) store_failures();
  }

  void store_failures() {
    if (failures_.empty()) return;
    std::size_t rows = 0;
    for (const RowFailure& failure : failures_) rows += failure.ids.size();
    require_all(rows, mark_failed(db_, queued_, std::exchange(failures_, {})));
  }

  void remove_finished() {
    if (!written_.empty()) {
      tell_aggregates("note_written", written_);
      mark_superseded(db_, queued_, written_);
    }
    std::vector<std::int64_t> ids = std::exchange(written_, {});
    ids.insert(ids.end(), skipped_.begin(), skipped_.end());
    skipped_.clear();
    if (ids.empty()) return;
    require_all(ids.size(), db_.run(fmt::format("DELETE FROM {} WHERE id = ANY ({}) AND status + 0 = 0",
                                                queued_.queue.table, ids_sql(ids)))
                                .affected);
  }

  /// Calls one of the SQL functions that record which buckets the rows change. They need only the time and the key.
  void tell_aggregates(std::string_view function, Ids ids) {
    if (!traits_["feeds"].flag()) return;
    std::vector<std::string> columns = queued_.key_has_time() ? std::vector<std::string>{} : queued_.rule().conflict;
    columns.push_back(queued_.time.name);
    std::vector<std::string> fields;
    fields.reserve(columns.size());
    for (const std::string& column : columns)
      fields.push_back(fmt::format("{0}, q.data -> {0}::text", db_.literal(column)));
    db_.run(fmt::format("SELECT ebbkeep.{}({}, ARRAY(SELECT jsonb_build_object({}) FROM {}))", function, target_,
                        fmt::join(fields, ", "), source_sql(queued_, ids_sql(ids), true)));
  }

  // Queued rows are not locked when read. That each is still pending when it is changed makes it be written only once.
  static void require_all(std::size_t rows, std::int64_t changed) {
    if (std::cmp_not_equal(rows, changed)) {
      throw DatabaseError(Fault::conflict, "", "something else is taking rows from the queue; stop it");
    }
  }

  const Batch& batch_;
  Connection& db_;
  const QueuedTable& queued_;
  std::string target_;
  Row traits_;
  bool expects_one_step_ = !queued_.rule().conflict.empty() && !batch_.backlog.expired && !batch_.rights.confined() &&
                           !traits_["may_skip"].flag();
  std::optional<Clock::time_point> deadline_;  ///< Set once the chunks are locked.
  std::map<std::pair<std::string, bool>, Upsert> upserts_;
  std::vector<std::int64_t> written_;  ///< Not yet removed from the queue, as are the next.
  std::vector<std::int64_t> skipped_;
  std::vector<RowFailure> failures_;  ///< Not yet marked in the queue.
  DrainReport report_;
};

}  // namespace

DrainReport write_batch(const Batch& batch, IdRange& ids, std::size_t count, const std::function<void()>& lock_chunks) {
  return BatchWriter(batch).run(ids, count, lock_chunks);
}

}  // namespace ebbkeep::postgres
