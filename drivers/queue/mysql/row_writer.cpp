#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "drivers/queue/backend.h"
#include "drivers/queue/mysql/failed_rows.h"

namespace ebbkeep::mysql {
namespace {

/// Writes directly, except behind queued rows that may have the same key.
class MysqlWriter final : public RowWriter {
 public:
  MysqlWriter(Session& session, const QueuedTable& queued)
      : session_(session), db_(session.db), queued_(queued), sql_(session, queued, std::nullopt) {}

  RowCounts write(JsonRows rows) override {
    if (!queued_.rule().deferred || queued_.rule().conflict.empty() || !has_queued("0, 2")) {
      sql_.write(rows);
      return {.written = std::ssize(rows)};
    }
    // No index of the queue finds a key without the time, so such rows wait behind any that is pending.
    const bool all_wait = !queued_.key_has_time() && has_queued("0");
    const std::set<std::string> taken = queued_.key_has_time() ? queued_times(rows) : std::set<std::string>{};
    std::vector<JsonRow> direct;
    std::vector<std::string> waiting;
    for (const JsonRow& row : rows) {
      const std::vector<std::string> marks = sql_.marks(row);
      if (all_wait || std::ranges::any_of(marks, [&](const std::string& mark) { return taken.contains(mark); })) {
        waiting.push_back(fmt::format("({}, {}, {})", db_.literal(queued_.name()),
                                      marks.empty() ? "NOW()" : db_.literal(marks.front()),
                                      db_.literal(queue_text(row))));
      } else {
        direct.push_back(row);
        direct.back().place = INT64_MAX;  // Later than every queued row.
      }
    }
    sql_.write(direct);
    mark_superseded(session_, queued_, sql_, direct);
    if (!waiting.empty()) {
      db_.run(fmt::format("INSERT INTO {} (tablename, targetdate, data) VALUES {}", queued_.queue.table,
                          fmt::join(waiting, ",")));
    }
    return {std::ssize(direct), std::ssize(waiting)};
  }

 private:
  [[nodiscard]] std::string from_sql(std::string_view statuses) const {
    return fmt::format("FROM {} WHERE status IN ({}) AND tablename = {}", queued_.queue.table, statuses,
                       db_.literal(queued_.name()));
  }

  bool has_queued(std::string_view statuses) {
    return !db_.rows(fmt::format("SELECT 1 {} LIMIT 1", from_sql(statuses))).empty();
  }

  /// Failed rows count, so that the drain can mark them as superseded.
  std::set<std::string> queued_times(JsonRows rows) {
    std::set<std::string> wanted;
    for (const JsonRow& row : rows) {
      for (std::string& mark : sql_.marks(row)) wanted.insert(std::move(mark));
    }
    std::set<std::string> taken;
    if (wanted.empty()) return taken;
    for (const Row& row :
         db_.rows(fmt::format("SELECT DISTINCT LEFT(targetdate, 19) AS mark {} AND targetdate IN ('{}')",
                              from_sql("0, 2"), fmt::join(wanted, "','")))) {
      taken.insert(row["mark"].text());
    }
    return taken;
  }

  std::string queue_text(const JsonRow& row) {
    JsonRow portable = sql_.portable(row);
    if (queued_.queue.of_application)
      portable.fields.push_back({std::string(typed_note), Field::Kind::boolean, "true"});
    return portable.json();
  }

  Session& session_;
  Connection& db_;
  QueuedTable queued_;
  RowSql sql_;
};

}  // namespace

std::unique_ptr<RowWriter> row_writer(Session& session, const QueuedTable& queued, const std::optional<std::string>&) {
  return std::make_unique<MysqlWriter>(session, queued);
}

}  // namespace ebbkeep::mysql
