#include "drivers/queue/row_writer.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/queue/mysql/row_sql.h"
#include "drivers/queue/queue.h"

namespace ebbkeep::mysql {
namespace {

std::string in_seconds(Instant time) {
  return format_wall_time(std::chrono::floor<std::chrono::seconds>(time));
}

/// Writes directly, except behind rows that are already queued for the same time.
class MysqlWriter final : public RowWriter {
 public:
  MysqlWriter(Session& session, const Table& table)
      : session_(session),
        db_(session.db),
        table_(table),
        queue_(find_queue(session).table),
        sql_(session, table, std::nullopt) {}

  std::int64_t write(JsonRows rows) override {
    const std::set<std::string> taken = queued_times(rows);
    if (taken.empty()) {
      sql_.write(rows);
      return 0;
    }
    std::vector<JsonRow> direct;
    std::vector<std::string> queued;
    for (const JsonRow& row : rows) {
      const std::vector<std::string> own = marks(row);
      if (std::ranges::none_of(own, [&](const std::string& mark) { return taken.contains(mark); })) {
        direct.push_back(row);
      } else {
        queued.push_back(fmt::format("({}, '{}', {})", db_.literal(table_.declared.name), own.front(),
                                     db_.literal(sql_.portable(row).json())));
      }
    }
    sql_.write(direct);
    db_.run(fmt::format("INSERT INTO {} (tablename, targetdate, data) VALUES {}", queue_, fmt::join(queued, ",")));
    return std::ssize(queued);
  }

 private:
  /// The values of `targetdate` under which a row for the same time may have been queued; first the one in UTC.
  std::vector<std::string> marks(const JsonRow& row) {
    const std::optional<Instant> time = sql_.moment(row);
    if (!time) return {};
    return {in_seconds(*time), in_seconds(sql_.wall_time(*time, session_.config.queue.time_zone)),
            in_seconds(sql_.wall_time(*time, table_.declared.expiry.time.zone.value_or("UTC")))};
  }

  std::set<std::string> queued_times(JsonRows rows) {
    const WriteRule& rule = table_.declared.writes;
    if (!rule.deferred || rule.conflict.empty()) return {};
    const std::string from =
        fmt::format("FROM {} WHERE status IN (0, 2) AND tablename = {}", queue_, db_.literal(table_.declared.name));
    if (db_.rows(fmt::format("SELECT 1 {} LIMIT 1", from)).empty()) return {};
    std::set<std::string> wanted;
    for (const JsonRow& row : rows) {
      for (std::string& mark : marks(row)) wanted.insert(std::move(mark));
    }
    std::set<std::string> taken;
    if (wanted.empty()) return taken;
    for (const Row& row : db_.rows(fmt::format("SELECT DISTINCT LEFT(targetdate, 19) {} AND targetdate IN ('{}')", from,
                                               fmt::join(wanted, "','")))) {
      taken.insert(row[0].text());
    }
    return taken;
  }

  Session& session_;
  Connection& db_;
  const Table& table_;
  std::string queue_;
  RowSql sql_;
};

}  // namespace

std::unique_ptr<RowWriter> row_writer(Session& session, const Table& table) {
  return std::make_unique<MysqlWriter>(session, table);
}

}  // namespace ebbkeep::mysql
