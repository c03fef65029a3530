#include <algorithm>
#include <atomic>
#include <cmath>

#include "drivers/catalog/inspect.h"
#include "drivers/compression/compression.h"
#include "drivers/compression/sample.h"
#include "drivers/db/throttle.h"
#include "drivers/timescale/chunk_grid.h"

namespace ebbkeep {
namespace {

using namespace compression;

constexpr std::size_t most_column_lookups = 3;

/// A table that is not declared gets an empty declaration.
Table find_table(Session& session, const Server& server, const std::string& name) {
  const TableDeclaration* declared = session.config.table(name);
  Table table{.declared = declared != nullptr ? *declared : TableDeclaration{.name = name}};
  table.relation = observe(session, server, {session.locate(name)}).at(0);
  return table;
}

std::string time_column(const Table& table) {
  const std::string& name = table.declared.name;
  const Relation& relation = table.relation;
  if (relation.kind == RelationKind::hypertable) return relation.hypertable.value().time_column;
  if (relation.kind != RelationKind::table && relation.kind != RelationKind::partitioned) {
    throw std::runtime_error(name + ": it is a " + std::string(to_string(relation.kind)) + ", not a table");
  }
  if (!table.declared.expiry.time.column.empty()) {
    if (const auto time = table.time(); time && time->kind != TimeKind::number) return time->name;
    throw std::runtime_error(name + ": its time_column cannot partition a hypertable; see ebbkeep ensure --dry-run");
  }
  if (const auto evident = evident_time_column(relation)) return *evident;
  throw std::runtime_error(name + ": its time column cannot be told; declare the table with a time_column");
}

std::vector<ColumnProfile> profile(Session& session, const Source& source, const std::vector<std::string>& named) {
  std::vector<ColumnProfile> columns = layout_columns(source.relation, source.time, named);
  std::vector<std::vector<std::string>> lists;
  lists.reserve(columns.size());
  for (const ColumnProfile& column : columns) lists.push_back({column.name});
  const std::vector<double> distinct = count_distinct(session, source.chunks[source.chunks.size() / 2], lists);
  for (std::size_t i = 0; i < columns.size(); ++i) columns[i].distinct = distinct.at(i);
  return columns;
}

void add_trial(std::vector<Trial>& trials, const std::string& origin, const Layout& layout) {
  if (std::ranges::none_of(trials, [&](const Trial& trial) { return same_layout(trial.layout, layout); })) {
    trials.push_back({.origin = origin, .layout = layout});
  }
}

/// The layouts that the user has in mind. One that leaves `segmentby` to the server cannot be sampled.
std::vector<Trial> requested_trials(const Table& table, const std::string& time,
                                    const std::vector<std::vector<std::string>>& given) {
  const std::optional<Layout> live = table.relation.hypertable ? table.relation.hypertable->layout : std::nullopt;
  const Layout declared =
      table.declared.layout == Layout{} ? Layout{} : adopted_layout(live, table.declared.layout, time);
  std::vector<Trial> trials;
  if (declared.segmentby) add_trial(trials, "declared", segmented_by(*declared.segmentby, declared, time));
  if (live && live->segmentby) add_trial(trials, "current", segmented_by(*live->segmentby, *live, time));
  for (const std::vector<std::string>& columns : given) {
    if (std::ranges::count(columns, time) > 0) {
      throw std::runtime_error(table.declared.name + ": its time column cannot segment it; leave out " + time);
    }
    add_trial(trials, "given", segmented_by(columns, declared, time));
  }
  return trials;
}

std::vector<Layout> layouts_of(const std::vector<Trial>& trials) {
  std::vector<Layout> layouts;
  layouts.reserve(trials.size());
  for (const Trial& trial : trials) layouts.push_back(trial.layout);
  return layouts;
}

/// The columns on which the layouts differ most, then the time.
std::vector<std::string> lookup_columns(const std::vector<Trial>& trials, std::vector<ColumnProfile> columns,
                                        const std::string& time) {
  const std::vector<std::string> used = columns_of(layouts_of(trials));
  std::ranges::stable_sort(columns, std::greater{}, &ColumnProfile::distinct);
  std::vector<std::string> names;
  for (const ColumnProfile& column : columns) {
    if (names.size() < most_column_lookups && std::ranges::count(used, column.name) > 0) names.push_back(column.name);
  }
  names.push_back(time);
  return names;
}

void run_trials(Session& session, const Source& source, Advice& advice, const OnProgress& progress) {
  const std::size_t chunks = source.chunks.size();
  std::vector<Measurement> measured(advice.trials.size() * chunks);
  std::atomic<std::int64_t> done = 0;
  progress("measuring layouts", 0, std::ssize(measured));
  // The last candidates are the slowest to compress, so they start first.
  in_parallel(session, measured.size(), [&](Session& worker, std::size_t turn) {
    const std::size_t item = measured.size() - 1 - turn;
    Throttle(worker).wait(progress);
    measured[item] = measure(worker, source, source.chunks[item % chunks], advice.trials[item / chunks].layout,
                             item % chunks == chunks / 2 ? advice.lookups : std::vector<std::string>{});
    progress("measuring layouts", ++done, std::ssize(measured));
  });

  for (std::size_t position = 0; position < advice.trials.size(); ++position) {
    Trial& trial = advice.trials[position];
    double stored = 0;
    double seconds = 0;
    for (std::size_t i = 0; i < chunks; ++i) {
      const Measurement& each = measured[position * chunks + i];
      const double weight = source.bytes / static_cast<double>(chunks) / source.chunks[i].bytes;
      stored += each.stored_bytes * weight;
      seconds += each.compress_seconds * weight;
      trial.rows_per_batch += each.rows_per_batch / static_cast<double>(chunks);
    }
    trial.ratio = source.bytes / stored;
    trial.stored_bytes = std::llround(stored);
    trial.compress_time = Duration{std::llround(seconds * 1e6)};
    trial.lookups = measured[position * chunks + chunks / 2].lookups;
  }
}

}  // namespace

Advice advise(Session& session, const std::string& name, const std::vector<std::vector<std::string>>& segmentby,
              const OnProgress& progress) {
  const Server server = inspect_server(session);
  const Table table = find_table(session, server, name);
  require_compressible(server, name, table.relation, {table.declared.layout});
  Advice advice{.time_column = time_column(table)};
  advice.trials = requested_trials(table, advice.time_column, segmentby);
  require_compressible(server, name, table.relation, layouts_of(advice.trials));

  progress("choosing chunks", 0, 0);
  const Source source = choose_chunks(session, table.relation, advice.time_column, chunk_length(table.declared));
  if (source.chunks.empty()) throw std::runtime_error(name + ": it has no rows to measure");
  advice.bytes = std::llround(source.bytes);
  advice.chunk_rows = std::llround(source.chunks[source.chunks.size() / 2].rows);
  advice.chunks = static_cast<std::int64_t>(source.chunk_count);
  advice.sampled_chunks = std::ssize(source.chunks);

  std::vector<std::string> named = columns_of(layouts_of(advice.trials));
  named.insert(named.end(), table.declared.writes.conflict.begin(), table.declared.writes.conflict.end());
  const std::vector<ColumnProfile> columns = profile(session, source, named);
  for (const Layout& layout : candidate_layouts(columns, static_cast<double>(advice.chunk_rows), advice.time_column)) {
    add_trial(advice.trials, "candidate", layout);
  }
  advice.lookups = lookup_columns(advice.trials, columns, advice.time_column);
  run_trials(session, source, advice, progress);
  judge(advice.trials, columns);
  return advice;
}

}  // namespace ebbkeep
