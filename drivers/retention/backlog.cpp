#include <algorithm>
#include <deque>
#include <sstream>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/catalog/storage.h"
#include "drivers/db/probe.h"
#include "drivers/db/time_sql.h"
#include "drivers/retention/key.h"
#include "drivers/retention/parts.h"
#include "drivers/retention/purge.h"

namespace ebbkeep {
namespace {

using namespace retention;

constexpr std::int64_t most_rows_read = 10'000;
constexpr double most_bytes_read = 4 << 20;

/// What a look at some rows found. Times are as the column has them, but in microseconds or in its own unit.
struct Sample {
  std::int64_t rows = 0;
  std::int64_t expired = 0;
  double oldest = 0;  ///< Of the expired.
  double newest = 0;  ///< Of all.
  double bound = 0;
  std::string oldest_text;
};

/// Measures one table. Its answers arrive while `questions` is being answered, so it must outlive that.
class Gauge {
 public:
  Gauge(Session& session, const Server& server, const Table& table, Questions& questions, Backlog& backlog)
      : session_(session),
        table_(table),
        questions_(questions),
        backlog_(backlog),
        terms_(expiry_sql(session, table, table.declared.expiry, server.now)),
        name_(session.db.quote(table.relation.name)),
        by_chunks_(mechanism(table, server) != Mechanism::engine) {}

  void begin() {
    if (by_chunks_) return report({}, 1);
    if (table_.relation.index_on(terms_.time.name) != nullptr || has_chunks(table_)) return read_oldest();
    session_.postgres() ? sample_pages() : read_ends();
  }

  /// A row of `wanted` in expired_chunks.sql, for a table that loses only whole chunks.
  [[nodiscard]] std::optional<std::string> chunks_wanted(std::size_t position) const {
    if (!by_chunks_) return std::nullopt;
    const QualifiedName& name = table_.relation.name;
    return fmt::format("({}, {}, {}, {})", position, session_.db.literal(name.schema), session_.db.literal(name.name),
                       number(terms_.bound));
  }

  /// Rows are due from when their chunk's whole range has expired.
  void measure_chunks(double waited, std::int64_t last_end) {
    const std::string end =
        terms_.time.is_epoch() ? std::to_string(last_end) : "'" + format_instant(Instant{Duration{last_end}}) + "'";
    const std::string range = terms_.column + " < " + end;
    backlog_ = {};
    look(fmt::format("{} WHERE {} LIMIT {}", name_, all_of({range, terms_.expired}), most_rows_read),
         [=, this](const Sample& sample) {
           backlog_ = {sample.expired, sample.expired == 0 ? Duration{} : duration(waited)};
           if (sample.rows == most_rows_read) estimate(range);
         });
  }

 private:
  /// A time as a number that differences can be taken of.
  [[nodiscard]] std::string number(const std::string& time) const {
    if (terms_.time.is_epoch()) return time;
    return session_.postgres() ? fmt::format("greatest(extract(epoch FROM {}), -1e11) * 1000000", time)
                               : fmt::format("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {})", time);
  }

  [[nodiscard]] Duration duration(double difference) const {
    const double micros =
        terms_.time.unit ? difference * 1e6 / static_cast<double>(ticks_per_second(*terms_.time.unit)) : difference;
    return Duration{static_cast<std::int64_t>(std::clamp(micros, 0.0, 1e18))};
  }

  void look(const std::string& rows, std::function<void(const Sample&)> reader) {
    const std::string oldest = "min(CASE WHEN due THEN t END)";
    const std::string query = fmt::format(
        "SELECT CONCAT_WS(' ', count(*), count(CASE WHEN due THEN 1 END), coalesce({}, 0), coalesce({}, 0), {}, {}) "
        "FROM (SELECT {} AS t, {} AS due FROM {}) s",
        number(oldest), number(session_.postgres() ? oldest : "max(t)"), number(terms_.bound), oldest, terms_.column,
        terms_.expired, rows);
    questions_.ask(query, [reader = std::move(reader)](const Answer& answer) {
      if (answer.value.null()) return;
      Sample sample;
      std::istringstream fields(answer.value.text());
      fields >> sample.rows >> sample.expired >> sample.oldest >> sample.newest >> sample.bound >> std::ws;
      std::getline(fields, sample.oldest_text);
      reader(sample);
    });
  }

  void report(const Sample& sample, double scale) {
    backlog_.rows = static_cast<std::int64_t>(static_cast<double>(sample.expired) * std::max(scale, 1.0));
    backlog_.overdue = sample.expired == 0 ? Duration{} : duration(sample.bound - sample.oldest);
  }

  /// The planner's figure lags behind a purge, less so from the oldest row that is left.
  void estimate(const std::string& range) {
    questions_.ask(
        estimate_query(session_, name_ + " WHERE " + all_of({range, terms_.expired})),
        [this](const Answer& answer) { backlog_.rows = std::max(backlog_.rows.value_or(0), estimated_rows(answer)); });
  }

  void read_oldest() {
    const Index* index = table_.relation.index_on(terms_.time.name);
    const bool sortable = index != nullptr && !(has_chunks(table_) && table_.relation.hypertable.value().layout);
    const std::string rows = fmt::format(
        "{}{} WHERE {} < {} AND {}{} LIMIT {}", name_,
        session_.postgres() || index == nullptr ? "" : " FORCE INDEX (" + session_.db.quote(index->name) + ")",
        terms_.column, terms_.bound, dated_sql(session_.db.dialect(), terms_.time, terms_.column),
        sortable ? " ORDER BY " + terms_.column : "", most_rows_read);
    look(rows, [this](const Sample& sample) {
      report(sample, 1);
      if (sample.rows < most_rows_read) return;
      if (sample.expired > 0) return estimate(terms_.column + " >= " + session_.db.literal(sample.oldest_text));
      // Kept rows fill the start of the index and hide whatever follows.
      if (!has_chunks(table_)) session_.postgres() ? sample_pages() : read_ends();
    });
  }

  void sample_pages() {
    questions_.ask(size_query(session_, table_.relation), [this](const Answer& answer) {
      if (answer.value.null()) return;
      const double share = std::min(1.0, most_bytes_read / std::max(answer.value.real(), 1.0));
      look(fmt::format("{} TABLESAMPLE SYSTEM ({:.9f}) REPEATABLE (1)", name_, share * 100),
           [=, this](const Sample& sample) { report(sample, 1 / share); });
    });
  }

  /// MySQL cannot sample, but stores rows by key, and that is usually by time.
  void read_ends() {
    const Index* key = identifying_index(table_.relation);
    const auto end = [=, this](std::string_view direction, std::int64_t rows) {
      if (key == nullptr) return fmt::format("{} LIMIT {}", name_, rows);
      return fmt::format("{} ORDER BY {} LIMIT {}", name_,
                         Key(Dialect::mysql, table_.relation, key->columns).columns(direction), rows);
    };
    look(end("", most_rows_read), [=, this](const Sample& first) {
      const auto total = static_cast<double>(table_.relation.estimated_rows);
      const bool scattered = first.rows == most_rows_read && first.newest >= first.bound;
      report(first, 1);
      if (first.rows < most_rows_read || first.expired == 0) return;
      look(end(" DESC", 100), [=, this](const Sample& last) {
        const double share =
            last.newest <= last.bound ? 1 : (first.bound - first.oldest) / (last.newest - first.oldest);
        report(first, total / static_cast<double>(first.rows) * (scattered && last.expired > 0 ? 1 : share));
      });
    });
  }

  Session& session_;
  const Table& table_;
  Questions& questions_;
  Backlog& backlog_;
  ExpirySql terms_;
  std::string name_;
  bool by_chunks_;
};

void find_expired_chunks(Session& session, std::deque<Gauge>& gauges) {
  std::vector<std::string> wanted;
  for (std::size_t i = 0; i < gauges.size(); ++i) {
    if (const auto row = gauges[i].chunks_wanted(i)) wanted.push_back(*row);
  }
  if (wanted.empty()) return;
  const std::string sql =
      fmt::format(fmt::runtime(sql_file("retention/sql/expired_chunks.sql")), fmt::arg("wanted", join(wanted)));
  for (const Row& row : session.db.rows(sql)) {
    gauges.at(static_cast<std::size_t>(row[0].integer())).measure_chunks(row[1].real(), row[2].integer());
  }
}

}  // namespace

std::vector<Backlog> measure_backlog(Session& session, const Catalog& catalog) {
  std::vector<Backlog> backlogs(catalog.tables.size());
  Questions questions;
  std::deque<Gauge> gauges;
  for (std::size_t i = 0; i < backlogs.size(); ++i) {
    const Table& table = catalog.tables[i];
    if (!table.relation.exists() || !table.declared.expiry.retention) {
      backlogs[i] = {0, Duration{}};
    } else if (table.time() && defects(table, catalog.server).empty()) {
      gauges.emplace_back(session, catalog.server, table, questions, backlogs[i]).begin();
    }
  }
  find_expired_chunks(session, gauges);
  for (int round = 0; round < 3; ++round) questions.answer(session);
  return backlogs;
}

}  // namespace ebbkeep
