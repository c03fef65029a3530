#include "core/compression/advice.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/text/ascii.h"
#include "core/text/type_name.h"

namespace ebbkeep {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t most_columns = 16;
constexpr std::size_t most_segment_columns = 3;
constexpr double roomy_segment = 250;
constexpr double nearly_empty_batch = 20;
constexpr double size_tolerance = 1.35;
constexpr double fewest_sampled_segments = 50;

bool has(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

OrderColumn newest_first(const std::string& time) {
  return {.name = time, .descending = true, .nulls_first = true};
}

bool discrete(const Column& column) {
  return is_scalar_of(column.type, "bigint boolean character inet integer macaddr smallint text uuid");
}

/// The columns, those with most values first, that together leave segments roomy.
Names few_valued(const std::vector<ColumnProfile>& columns, double chunk_rows) {
  Names chosen;
  for (const ColumnProfile& column : columns) {
    if (chosen.size() == most_segment_columns || chunk_rows / column.distinct < roomy_segment) continue;
    chosen.push_back(column.name);
    chunk_rows /= column.distinct;
  }
  return chosen;
}

int filters_served(const Layout& layout, const std::vector<ColumnProfile>& columns) {
  int score = 0;
  for (const ColumnProfile& column : columns) {
    if (has(layout.segmentby.value(), column.name)) score += 2;
    if (!layout.orderby.value().empty() && layout.orderby.value().front().name == column.name) score += 1;
  }
  return score;
}

}  // namespace

std::optional<std::string> evident_time_column(const Relation& relation) {
  if (relation.hypertable) return relation.hypertable->time_column;
  Names dated;
  for (const Column& column : relation.columns) {
    if (is_temporal(column.time_kind)) {
      dated.push_back(column.name);
    }
  }
  const auto among_indexes = [&](bool only_unique) {
    Names found = dated;
    std::erase_if(found, [&](const std::string& name) {
      return std::ranges::none_of(relation.indexes, [&](const Index& index) {
        return (index.unique || !only_unique) && has(index.columns, name);
      });
    });
    return found;
  };
  for (const Names& names : {dated, among_indexes(true), among_indexes(false)}) {
    if (names.size() == 1) return names.front();
  }
  return std::nullopt;
}

std::vector<ColumnProfile> layout_columns(const Relation& relation, std::string_view time, const Names& named) {
  std::vector<ColumnProfile> columns;
  const auto add = [&](const std::string& name, bool filtered) {
    if (columns.size() < most_columns && name != time && relation.column(name) != nullptr &&
        std::ranges::count(columns, name, &ColumnProfile::name) == 0) {
      columns.push_back({.name = name, .filtered = filtered});
    }
  };
  for (const std::string& name : named) add(name, true);
  for (const Index& index : relation.indexes) {
    if (!index.ordered) continue;
    for (const std::string& name : index.columns) add(name, true);
  }
  for (const Column& column : relation.columns) {
    if (discrete(column)) add(column.name, false);
  }
  return columns;
}

// Haas and Stokes's estimator, which ANALYZE uses too.
double estimate_distinct(double rows, double sampled, double distinct, double singles) {
  if (sampled == 0 || sampled >= rows) return distinct;
  return sampled * distinct / (sampled - singles + singles * sampled / rows);
}

std::vector<Layout> candidate_layouts(const std::vector<ColumnProfile>& columns, double chunk_rows,
                                      const std::string& time) {
  // A column that never varies or never repeats serves no layout.
  std::vector<ColumnProfile> usable = columns;
  std::erase_if(usable,
                [&](const ColumnProfile& each) { return each.distinct < 2 || each.distinct > 0.8 * chunk_rows; });
  std::ranges::stable_sort(usable, std::greater{}, &ColumnProfile::distinct);
  std::vector<ColumnProfile> keys = usable;
  if (std::ranges::any_of(keys, &ColumnProfile::filtered)) {
    std::erase_if(keys, [](const ColumnProfile& each) { return !each.filtered; });
  }
  Names few = few_valued(keys, chunk_rows);
  if (few.empty()) few = few_valued(usable, chunk_rows);
  std::erase_if(keys, [&](const ColumnProfile& each) { return has(few, each.name); });

  std::vector<Layout> layouts{{few, {{newest_first(time)}}}};
  if (few.size() > 1) layouts.push_back({Names{few.front()}, {{newest_first(time)}}});
  if (!keys.empty()) {
    const std::string& many = keys.front().name;
    layouts.push_back({few, {{{.name = many}, newest_first(time)}}});
    few.push_back(many);
    layouts.push_back({few, {{newest_first(time)}}});
  } else if (!few.empty()) {
    layouts.push_back({Names(few.begin() + 1, few.end()), {{{.name = few.front()}, newest_first(time)}}});
  }
  return layouts;
}

bool same_layout(const Layout& a, const Layout& b) {
  return a.orderby == b.orderby && std::ranges::is_permutation(a.segmentby.value(), b.segmentby.value());
}

Layout segmented_by(const Names& segmentby, const Layout& base, const std::string& time) {
  std::vector<OrderColumn> order = base.orderby.value_or(std::vector<OrderColumn>{});
  std::erase_if(order, [&](const OrderColumn& column) { return has(segmentby, column.name); });
  if (!has(segmentby, time) && std::ranges::count(order, time, &OrderColumn::name) == 0) {
    order.push_back(newest_first(time));
  }
  return {segmentby, order};
}

Layout adopted_layout(const std::optional<Layout>& live, const Layout& declared, const std::string& time) {
  if (!live || (declared.segmentby && declared.orderby)) return declared;
  if (declared.segmentby) return segmented_by(*declared.segmentby, *live, time);
  Layout layout{live->segmentby, declared.orderby};
  if (layout.segmentby && layout.orderby) {
    for (const OrderColumn& column : *layout.orderby) std::erase(*layout.segmentby, column.name);
  }
  return layout;
}

std::vector<std::size_t> spread_by_weight(const std::vector<double>& weights, std::size_t count) {
  const double stride = std::reduce(weights.begin(), weights.end()) / static_cast<double>(count);
  std::vector<std::size_t> chosen;
  double passed = 0;
  for (std::size_t position = 0; position < weights.size(); ++position) {
    passed += weights[position];
    while (chosen.size() < count && (static_cast<double>(chosen.size()) + 0.5) * stride < passed) {
      chosen.push_back(position);
    }
  }
  return chosen;
}

SamplePlan plan_sample(double chunk_rows, double row_bytes, double segments) {
  const double wanted = std::clamp(64e6 / row_bytes, 3.0 * batch_rows, 50.0 * batch_rows);
  const double sorted = std::min(1.0, most_sorted_rows / chunk_rows);
  SamplePlan plan;
  plan.segments = std::clamp(fewest_sampled_segments / segments, sorted, 1.0);
  plan.rows = sorted / plan.segments;
  plan.batches = std::min(1.0, wanted / (chunk_rows * sorted));
  return plan;
}

std::string_view to_string(Verdict verdict) {
  switch (verdict) {
    case Verdict::best:
      return "best";
    case Verdict::good:
      return "good";
    case Verdict::poor:
      return "poor";
    case Verdict::grows:
      break;
  }
  return "grows";
}

void judge(std::vector<Trial>& trials, const std::vector<ColumnProfile>& columns) {
  const double highest = std::ranges::max(trials, {}, &Trial::ratio).ratio;
  for (Trial& trial : trials) {
    trial.verdict = trial.ratio < 1                           ? Verdict::grows
                    : trial.ratio * size_tolerance >= highest ? Verdict::good
                                                              : Verdict::poor;
  }
  // With no sign of which of the layouts' columns are filtered on, any may be.
  std::vector<ColumnProfile> filters = columns;
  std::erase_if(filters, [](const ColumnProfile& column) { return !column.filtered; });
  if (std::ranges::none_of(trials, [&](const Trial& trial) { return filters_served(trial.layout, filters) > 0; })) {
    filters = columns;
  }
  // In a small chunk the fixed overhead hides what nearly empty batches cost.
  Trial& best = *std::ranges::max_element(trials, {}, [&](const Trial& trial) {
    return std::tuple(trial.verdict == Verdict::good, trial.rows_per_batch >= nearly_empty_batch,
                      filters_served(trial.layout, filters), trial.origin == "declared" || trial.origin == "current",
                      trial.ratio);
  });
  if (best.verdict == Verdict::good) best.verdict = Verdict::best;
}

}  // namespace ebbkeep
