// Estimating the compact size of PostgreSQL tables from a sample of their pages.
#include "drivers/online/postgres/measure.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>
#include <variant>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/compression/advice.h"
#include "core/plan/mechanism.h"
#include "core/plan/planner.h"
#include "core/text/text.h"
#include "drivers/catalog/storage.h"
#include "drivers/db/probe.h"
#include "drivers/retention/expiry_sql.h"

namespace ebbkeep::online {
namespace {

using nlohmann::json;

constexpr std::int64_t smallest_sampled_bytes = 128 << 10;
constexpr std::int64_t pages_per_table = 200;
constexpr std::int64_t least_pages_per_heap = 25;
constexpr std::size_t most_heaps = 16;

std::optional<double> number(const json& object, const char* key) {
  return object.at(key).is_null() ? std::nullopt : std::optional(object.at(key).get<double>());
}

HeapShape read_shape(const json& sample, double scale) {
  HeapShape shape{.table_bytes = sample.at("table_bytes"),
                  .rows = sample.at("rows").get<double>() * scale,
                  .staying_rows = sample.at("staying_rows").get<double>() * scale,
                  .row_width = number(sample, "row_width").value_or(0),
                  .toast_width = number(sample, "toast_width").value_or(0),
                  .fill = number(sample, "fill").value_or(1)};
  for (const json& index : sample.at("indexes")) {
    const std::optional<double> log_distinct = number(index, "log_distinct");
    shape.indexes.push_back({.bytes = index.at("bytes"),
                             .key_width = number(index, "key_width"),
                             .distinct_keys = log_distinct ? std::optional(std::exp(*log_distinct)) : std::nullopt,
                             .fill = number(index, "fill").value_or(IndexShape{}.fill)});
  }
  return shape;
}

/// Measures one table. Its answers arrive while `questions` is being answered, so it must outlive that.
class TableGauge {
 public:
  TableGauge(Session& session, const Server& server, const Table& table, Questions& questions, TableSpace& space)
      : db_(session.db), relation_(table.relation), questions_(questions), space_(space) {
    if (table.declared.expiry.retention && table.time() && defects(table, server).empty()) {
      const auto terms = expected_expiry_sql(session, table, server.now);
      if (const auto* sql = std::get_if<ExpirySql>(&terms)) expired_ = sql->expired;
      by_rows_ = mechanism(table, server) == Mechanism::engine;
    }
    questions.ask(size_query(session, relation_),
                  [this](const Answer& answer) { space_.file_bytes = answer.value.maybe_integer(); });
  }

  void list_heaps(Sampling sampling) {
    if (!relation_.rights.sees_every_row) {
      space_.error = "row-level security hides some of its rows";
      return;
    }
    // A compressed chunk's rows are not in its heap.
    const std::string condition =
        !relation_.hypertable
            ? "true"
            : fmt::format(
                  "(nspname, relname) IN (SELECT chunk_schema, chunk_name FROM timescaledb_information.chunks "
                  "WHERE hypertable_schema = {} AND hypertable_name = {} AND NOT is_compressed)",
                  db_.literal(relation_.name.schema), db_.literal(relation_.name.name));
    questions_.ask(fmt::format(fmt::runtime(sql_file("online/postgres/heaps.sql")), fmt::arg("table", relation_.oid),
                               fmt::arg("condition", condition)),
                   [this, sampling](const Answer& answer) {
                     space_.error = answer.error;
                     if (!answer.error) sample_heaps(json::parse(answer.value.text()), sampling);
                   });
  }

  /// Takes the heaps that were not sampled to shrink as the sampled ones do on average.
  void finish() {
    if (space_.error) space_.parts.reset();
    if (!space_.parts || shrinkages_.empty()) return;
    double mean = 0;
    for (const double each : shrinkages_) mean += each / static_cast<double>(shrinkages_.size());
    for (const std::size_t heap : unsampled_) (*space_.parts)[heap].keep_share(mean);
  }

 private:
  void sample_heaps(const json& heaps, Sampling sampling) {
    std::vector<PartSpace>& parts = space_.parts.emplace();
    std::vector<double> weights;
    for (const json& heap : heaps) {
      const std::int64_t bytes = heap.at("bytes");
      if (bytes >= smallest_sampled_bytes) unsampled_.push_back(parts.size());
      weights.push_back(bytes >= smallest_sampled_bytes ? static_cast<double>(bytes) : 0);
      parts.push_back({.name = {heap.at("schema"), heap.at("name")}, .bytes = bytes, .compact = {bytes}});
    }
    const bool all = sampling == Sampling::every_part || unsampled_.size() <= most_heaps;
    const std::vector<std::size_t> picks = all ? unsampled_ : spread_by_weight(weights, most_heaps);
    const std::set<std::size_t> chosen(picks.begin(), picks.end());
    std::erase_if(unsampled_, [&](std::size_t heap) { return chosen.contains(heap); });
    for (const std::size_t heap : chosen) {
      const std::int64_t pages = heaps[heap].at("pages");
      const std::int64_t strata = std::min(pages, std::max(pages_per_table / std::ssize(chosen), least_pages_per_heap));
      const double scale = strata > 0 ? static_cast<double>(pages) / static_cast<double>(strata) : 0;
      questions_.ask(sample_query(parts[heap].name, heaps[heap].at("oid"), pages, std::max<std::int64_t>(strata, 1)),
                     [this, heap, scale](const Answer& answer) {
                       if (answer.error) space_.error = answer.error;
                       if (!answer.error) apply(read_shape(json::parse(answer.value.text()), scale), heap);
                     });
    }
  }

  void apply(HeapShape shape, std::size_t heap) {
    // Where only whole chunks or partitions go, one row that stays keeps the others.
    if (!by_rows_ && shape.staying_rows > 0) shape.staying_rows = shape.rows;
    PartSpace& part = space_.parts.value()[heap];
    part.compact = compact_heap_size(shape);
    part.compact.bytes = std::min(part.compact.bytes, part.bytes);
    part.rows = shape.rows;
    part.staying_rows = shape.staying_rows;
    shrinkages_.push_back(static_cast<double>(part.compact.bytes) / static_cast<double>(part.bytes));
  }

  [[nodiscard]] std::string sample_query(const QualifiedName& heap, std::int64_t oid, std::int64_t pages,
                                         std::int64_t strata) const {
    std::vector<std::string> columns;
    std::vector<std::string> names;
    std::vector<std::string> widths;
    for (const Column& column : relation_.columns) {
      columns.push_back(db_.quote(column.name));
      names.push_back(db_.literal(column.name));
      widths.push_back("coalesce(pg_catalog.pg_column_size(" + columns.back() + "), 0)");
    }
    return fmt::format(fmt::runtime(sql_file("online/postgres/sample.sql")), fmt::arg("heap", db_.quote(heap)),
                       fmt::arg("alias", db_.quote(relation_.name.name)), fmt::arg("oid", oid),
                       fmt::arg("schema", db_.literal(heap.schema)), fmt::arg("name", db_.literal(heap.name)),
                       fmt::arg("pages", pages), fmt::arg("strata", strata), fmt::arg("expired", expired_),
                       fmt::arg("columns", join(columns)), fmt::arg("names", "ARRAY[" + join(names) + "]"),
                       fmt::arg("widths", join(widths)), fmt::arg("width_sum", "0::bigint + " + join(widths, " + ")));
  }

  const Connection& db_;
  const Relation& relation_;
  Questions& questions_;
  TableSpace& space_;
  std::string expired_ = "false";
  bool by_rows_ = true;
  std::vector<std::size_t> unsampled_;
  std::vector<double> shrinkages_;  ///< Compact size over present size, for each sampled heap.
};

}  // namespace

std::vector<TableSpace> measure_heaps(Session& session, const Catalog& catalog, Sampling sampling) {
  std::vector<TableSpace> spaces(catalog.tables.size());
  Questions questions;
  std::deque<TableGauge> gauges;
  for (std::size_t i = 0; i < spaces.size(); ++i) {
    const Relation& relation = catalog.tables[i].relation;
    const bool has_heaps = relation.kind == RelationKind::table || relation.kind == RelationKind::partitioned ||
                           relation.kind == RelationKind::hypertable;
    if (!has_heaps || relation.distributed) continue;
    gauges.emplace_back(session, catalog.server, catalog.tables[i], questions, spaces[i]).list_heaps(sampling);
  }
  questions.answer(session);
  questions.answer(session);
  for (TableGauge& gauge : gauges) gauge.finish();
  return spaces;
}

}  // namespace ebbkeep::online
