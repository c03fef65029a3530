#include <algorithm>
#include <deque>
#include <sstream>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/catalog/storage.h"
#include "drivers/db/probe.h"
#include "drivers/db/time_sql.h"
#include "drivers/retention/dialect.h"
#include "drivers/retention/pass_extent.h"
#include "drivers/retention/purge.h"

namespace ebbkeep {
namespace {

using namespace retention;

constexpr std::int64_t most_rows_read = 10'000;
constexpr double most_bytes_read = 4 << 20;

/// What a look at some rows found. Times are in microseconds since 1970.
struct Sample {
  std::int64_t rows = 0;
  std::int64_t expired = 0;
  double overdue = 0;  ///< Of the row that expired first.
  double oldest = 0;   ///< Of the expired.
  double newest = 0;   ///< Of all.
};

Duration duration(double micros) {
  return Duration{static_cast<std::int64_t>(std::clamp(micros, 0.0, 1e18))};
}

/// A row that is waiting for its partition to be dropped, or for its day or chunk to be exported, is not due yet.
Duration grace(const Table& table) {
  if (!is_file_archive(table.declared.expiry.archive_to.value_or(""))) return partition_grace(table);
  const Duration chunk = table.relation.hypertable.value_or(Hypertable{}).chunk_length.value_or(Duration{});
  return std::chrono::days{1} + std::max(chunk, partition_grace(table));
}

/// Measures one table. Its answers arrive while `questions` is being answered, so it must outlive that.
class Gauge {
 public:
  Gauge(Session& session, const Server& server, const Table& table, Questions& questions, Backlog& backlog)
      : session_(session),
        server_(server),
        table_(table),
        questions_(questions),
        backlog_(backlog),
        terms_(expiry_sql(session, table, table.declared.expiry, server.now - grace(table))),
        name_(session.db.quote(table.relation.name)),
        by_chunks_(mechanism(table, server) != Mechanism::engine) {}

  void begin() {
    if (by_chunks_) return report({}, 1, true);
    if (const std::string query = clean_pass_query(session_, server_, table_, terms_); !query.empty()) {
      questions_.ask(query, [this](const Answer& answer) { clean_at_ = answer.value.maybe_instant(); });
    }
    table_.relation.index_on(terms_.time.name) != nullptr || has_chunks(table_) ? read_oldest() : sample_table();
  }

  /// A row of `wanted` in expired_chunks.sql, for a table that loses only whole chunks.
  [[nodiscard]] std::optional<std::string> chunks_wanted(std::size_t position) const {
    if (!by_chunks_) return std::nullopt;
    const QualifiedName& name = table_.relation.name;
    const std::string bound = counts_in_numbers()
                                  ? terms_.bound
                                  : std::to_string(to_ticks(terms_.time.earliest_reading(terms_.cutoff), TimeUnit::us));
    return fmt::format("({}, {}, {}, {})", position, session_.db.literal(name.schema), session_.db.literal(name.name),
                       bound);
  }

  /// Rows are due from when their chunk's whole range has expired.
  void measure_chunks(double waited, std::int64_t last_end) {
    TimeColumn in_utc = terms_.time;
    in_utc.zone = "UTC";
    const std::string end =
        counts_in_numbers() ? std::to_string(last_end) : cutoff_literal(session_, in_utc, Instant{Duration{last_end}});
    const std::string range = terms_.column + " < " + end;
    const double micros =
        terms_.time.unit ? waited * 1e6 / static_cast<double>(ticks_per_second(*terms_.time.unit)) : waited;
    backlog_ = {};
    look(fmt::format("{} WHERE {} LIMIT {}", name_, all_of({range, terms_.expired}), most_rows_read),
         [=, this](const Sample& sample) {
           backlog_ = {sample.expired,
                       sample.expired == 0 ? Duration{} : duration(terms_.time.format ? sample.overdue : micros)};
           if (sample.rows == most_rows_read) estimate(range);
         });
  }

 private:
  /// Whether its chunks' ends are values of the column, rather than times.
  [[nodiscard]] bool counts_in_numbers() const {
    return is_numeric(table_.relation.column(terms_.time.name)->time_kind);
  }

  void look(const std::string& rows, std::function<void(const Sample&)> reader) {
    const Dialect dialect = session_.db.dialect();
    const std::string query = fmt::format(
        "SELECT CONCAT_WS(' ', count(*), count(overdue), coalesce(max(overdue), 0), "
        "coalesce(min(CASE WHEN overdue IS NOT NULL THEN t END), 0), coalesce(max(t), 0)) "
        "FROM (SELECT CASE WHEN {} THEN {} END AS t, CASE WHEN {} THEN {} END AS overdue FROM {}) s",
        dated_sql(dialect, terms_.time, terms_.column),
        latest_micros_sql(dialect, terms_.time, terms_.column, terms_.cutoff), terms_.expired, terms_.overdue, rows);
    questions_.ask(query, [reader = std::move(reader)](const Answer& answer) {
      if (answer.value.null()) return;
      Sample sample;
      std::istringstream(answer.value.text()) >> sample.rows >> sample.expired >> sample.overdue >> sample.oldest >>
          sample.newest;
      reader(sample);
    });
  }

  /// `complete`: the sample holds every row that could have expired.
  void report(const Sample& sample, double scale, bool complete = false) {
    backlog_.rows = static_cast<std::int64_t>(static_cast<double>(sample.expired) * std::max(scale, 1.0));
    // A row that users' SQL kept until lately has not been expired for as long as its time suggests.
    backlog_.overdue = std::min(duration(sample.overdue),
                                clean_at_ ? std::max(server_.now - *clean_at_, Duration{}) : Duration::max());
    // A partition or chunk can be due for dropping though it has no row, and a clean pass has to be noted.
    const bool drops = !by_chunks_ && (has_chunks(table_) || table_.declared.drops_partitions());
    backlog_.none = complete && sample.expired == 0 && !drops && !terms_.reach && terms_.now == server_.now;
  }

  /// The planner's figure lags behind a purge, less so from the oldest row that is left.
  void estimate(const std::string& range) {
    questions_.ask(
        estimate_query(session_, name_ + " WHERE " + all_of({range, terms_.expired}), table_.relation.distributed),
        [this](const Answer& answer) { backlog_.rows = std::max(backlog_.rows.value_or(0), estimated_rows(answer)); });
  }

  void read_oldest() {
    const Index* index = table_.relation.index_on(terms_.time.name);
    const bool sortable = index != nullptr && !(has_chunks(table_) && table_.relation.hypertable.value().layout);
    const std::string rows =
        fmt::format("{}{} WHERE {}{} LIMIT {}", name_,
                    index == nullptr ? "" : session_.sql().force_index(session_.db.quote(index->name)),
                    terms_.old_enough, sortable ? " ORDER BY " + terms_.column : "", most_rows_read);
    look(rows, [this](const Sample& sample) {
      report(sample, 1, sample.rows < most_rows_read);
      if (sample.rows < most_rows_read) return;
      const Instant oldest{Duration{static_cast<std::int64_t>(sample.oldest)}};
      if (sample.expired > 0) return estimate(terms_.column + " >= " + cutoff_literal(session_, terms_.time, oldest));
      // Kept rows fill the start of the index and hide whatever follows.
      if (!has_chunks(table_)) sample_table();
    });
  }

  void sample_table() {
    const SchemaChecks& checks = dialect_of(session_).checks;
    if (checks.sample_clause(1).empty()) return read_ends();
    questions_.ask(size_query(session_, table_.relation), [this, &checks](const Answer& answer) {
      if (answer.value.null()) return;
      const double share = std::min(1.0, most_bytes_read / std::max(answer.value.real(), 1.0));
      look(name_ + checks.sample_clause(share),
           [=, this](const Sample& sample) { report(sample, 1 / share, share == 1); });
    });
  }

  /// For a server that cannot sample, but stores rows by key, which is usually by time.
  void read_ends() {
    const Index* key = identifying_index(table_.relation);
    const auto end = [=, this](std::string_view direction, std::int64_t rows) {
      if (key == nullptr) return fmt::format("{} LIMIT {}", name_, rows);
      return fmt::format("{} ORDER BY {} LIMIT {}", name_,
                         Key(session_.db.dialect(), table_.relation, key->columns).columns(direction), rows);
    };
    const auto cutoff = static_cast<double>(to_ticks(terms_.cutoff, TimeUnit::us));
    look(end("", most_rows_read), [=, this](const Sample& first) {
      const auto total = static_cast<double>(table_.relation.estimated_rows);
      const bool scattered = first.rows == most_rows_read && first.newest >= cutoff;
      report(first, 1, first.rows < most_rows_read);
      if (first.rows < most_rows_read || first.expired == 0) return;
      look(end(" DESC", 100), [=, this](const Sample& last) {
        const double share = last.newest <= cutoff ? 1 : (cutoff - first.oldest) / (last.newest - first.oldest);
        report(first, total / static_cast<double>(first.rows) * (scattered && last.expired > 0 ? 1 : share));
      });
    });
  }

  Session& session_;
  const Server& server_;
  const Table& table_;
  Questions& questions_;
  Backlog& backlog_;
  ExpirySql terms_;
  std::string name_;
  bool by_chunks_;
  std::optional<Instant> clean_at_;
};

void find_expired_chunks(Session& session, std::deque<Gauge>& gauges) {
  std::vector<std::string> wanted;
  for (std::size_t i = 0; i < gauges.size(); ++i) {
    if (const auto row = gauges[i].chunks_wanted(i)) wanted.push_back(*row);
  }
  if (wanted.empty()) return;
  const std::string sql =
      fmt::format(fmt::runtime(sql_file("retention/postgres/expired_chunks.sql")), fmt::arg("wanted", join(wanted)));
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
      backlogs[i] = {0, Duration{}, true};
    } else if (table.time() && defects(table, catalog.server).empty()) {
      gauges.emplace_back(session, catalog.server, table, questions, backlogs[i]).begin();
    }
  }
  find_expired_chunks(session, gauges);
  for (int round = 0; round < 3; ++round) questions.answer(session);
  return backlogs;
}

}  // namespace ebbkeep
