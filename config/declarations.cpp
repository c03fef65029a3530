#include "config/declarations.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "config/layers.h"
#include "core/diagnosis/adoption.h"
#include "core/text/text.h"

namespace ebbkeep::conf {
namespace {

/// Judges one merged configuration.
class Review {
 public:
  Review(Merged& merged, Remarks& remarks) : merged_(merged), remarks_(remarks) {}

  void run() {
    check_names();
    check_archives();
    for (auto& [name, pattern] : merged_.patterns) settle_pattern(pattern);
    for (auto& [name, table] : merged_.tables) settle_table(table);
    for (auto* const aggregate : sources_first()) settle_aggregate(*aggregate);
    std::ranges::sort(merged_.config.tables, {}, &TableDeclaration::name);
  }

 private:
  [[nodiscard]] QualifiedName place(std::string_view name) const { return usual_place(name, merged_.config); }

  /// `; did you mean x?`, for the first few who ask: each search reads every declared name.
  std::string suggestion(std::string_view name) {
    if (suggestions_left_-- <= 0) return "";
    std::vector<std::string_view> names;
    for (const auto& [other, table] : merged_.tables) names.push_back(other);
    for (const auto& [other, aggregate] : merged_.aggregates) names.push_back(other);
    std::erase(names, name);
    const auto guess = nearest(name, names);
    return guess.close ? fmt::format("; did you mean {}?", guess.word) : "";
  }

  void check_names() {
    constexpr std::size_t postgres_name_bytes = 63;
    std::map<QualifiedName, const Section*> claimed;
    const auto claim = [&](const Section& section) {
      const auto located = place(section.name);
      const auto [earlier, first] = claimed.emplace(located, &section);
      if (!first) {
        remarks_.error(section, "",
                       fmt::format("names the same table as [{}] at {}; declare it once, under one name",
                                   heading(*earlier->second), to_string(earlier->second->origin)));
      } else if (section.name.starts_with("ebbkeep.") || located == place(merged_.config.queue.table)) {
        remarks_.error(section, "", "ebbkeep keeps its queue or its own records there; remove this section");
      } else if (merged_.config.database.dialect == Dialect::postgres &&
                 std::max(located.schema.size(), located.name.size()) > postgres_name_bytes) {
        remarks_.error(section, "", "PostgreSQL cuts names to 63 bytes; write the name as the database has it");
      }
    };
    for (const auto& [name, table] : merged_.tables) claim(table.written);
    for (const auto& [name, aggregate] : merged_.aggregates) claim(aggregate.written);
  }

  void check_archives() {
    std::map<QualifiedName, const TableDraft*> archiving;
    for (const auto& [name, table] : merged_.tables) {
      if (table.enabled && table.declared.expiry.archive_to) archiving.emplace(place(name), &table);
    }
    while (!archiving.empty()) {
      std::set<QualifiedName> path;
      for (auto step = archiving.extract(archiving.begin()); step;) {
        path.insert(step.key());
        const auto next = place(step.mapped()->declared.expiry.archive_to.value_or(""));
        if (path.contains(next)) {
          remarks_.error(step.mapped()->written, "archive_to",
                         "rows would come back to the table that they expired from");
        }
        step = archiving.extract(next);
      }
    }
  }

  void clamp(Section& written, const std::string& key, std::int64_t& value, std::int64_t most) {
    const auto* const setting = written.find(key);
    const auto asked = std::exchange(value, std::clamp<std::int64_t>(value, 1, most));
    if (asked != value) {
      remarks_.warn(written, key, fmt::format("{} is outside 1 to {}; using {}", asked, format_count(most), value));
    }
    written.set({key, value, setting != nullptr ? setting->origin : Origin{"default"}});
  }

  /// Keys that need, or exclude, another.
  void check_companions(const Section& written, const TableDeclaration& table) {
    const auto require = [&](std::string_view key, bool holds, std::string_view message) {
      if (written.find(key) != nullptr && !holds) remarks_.error(written, key, message);
    };
    const Expiry& expiry = table.expiry;
    const bool snowflake = expiry.time.format && expiry.time.format->kind == TimeKind::snowflake;
    require("time_format", !expiry.time.unit, "contradicts time_unit; keep one of the two");
    require("time_format", !snowflake || written.find("time_origin") != nullptr,
            R"(needs time_origin, the date from which the ids count, such as "2015-01-01")");
    require("time_format", !table.writes.deferred, "cannot be used with deferred_writes; remove one of the two");
    for (const auto* key : {"time_origin", "time_shift"}) require(key, snowflake, R"(needs time_format = "snowflake")");
    require("rules", expiry.rules.empty() || written.find("retention") != nullptr,
            R"(needs retention, for the rows that match no rule; it may be "forever")");
    require("retention_from", expiry.retention.has_value(), "needs retention, the least that any row is kept");
    require("partition_interval", !table.wants_hypertable(),
            "contradicts chunk_interval and compress_after, which make a hypertable; keep one or the other");
    for (const auto* key : {"partition_by", "partitions_ahead"}) {
      require(key, table.partition_interval.has_value(), "needs partition_interval");
    }
    require("archive_to",
            merged_.config.database.dialect == Dialect::mysql ||
                locate(expiry.archive_to.value_or(""), Dialect::mysql, "").schema.empty(),
            R"(another database can be named only on MySQL; on PostgreSQL write "schema.table")");
  }

  void check_table(const Section& written, const TableDeclaration& table) {
    const auto& time = table.expiry.time;
    const auto& retention = table.expiry.retention;
    const auto& keep_where = table.expiry.keep_where;
    check_companions(written, table);
    if (time.column.empty()) remarks_.error(written, "", "a new table needs a time_column" + suggestion(table.name));
    if (table.drop_partitions && (keep_where || table.expiry.archives_to_table())) {
      remarks_.error(
          written, "drop_partitions",
          fmt::format("a dropped partition takes every row with it, which contradicts {}; remove one of the two",
                      keep_where ? "keep_where" : "archive_to"));
    }
    if (table.writes.conflict_update && table.writes.conflict.empty()) {
      remarks_.error(written, "conflict_update", "needs conflict, the columns that identify a row");
    }
    for (const auto& column : table.layout.orderby.value_or(std::vector<OrderColumn>{})) {
      if (table.layout.segmentby && std::ranges::count(*table.layout.segmentby, column.name) > 0) {
        remarks_.error(written, "orderby",
                       fmt::format("{} is in segmentby too; keep it in one of the two", column.name));
      }
    }
    if (time.unit && time.zone)
      remarks_.warn(written, "time_zone", "has no effect on an epoch, which time_unit declares");
    if (retention && table.compress_after && never_shorter(*table.compress_after, *retention)) {
      remarks_.warn(
          written, "retention",
          fmt::format("rows expire before compress_after ({}) reaches them", to_string(*table.compress_after)));
    }
  }

  void settle_table(TableDraft& table) {
    auto& declared = table.declared;
    if (!table.enabled) {
      const auto meant = declared.expiry.time.column.empty() ? suggestion(declared.name) : "";
      if (!meant.empty()) remarks_.warn(table.written, "enabled", "no other layer declares this table" + meant);
      merged_.config.disabled_tables.push_back(declared.name);
      return;
    }
    merged_.config.tables.push_back(complete(table));
  }

  void settle_pattern(TableDraft& pattern) {
    if (pattern.declared.name.find('*') == std::string::npos && pattern.sound) {
      remarks_.error(pattern.written, "", "a pattern needs * in its name; declare a single table under [tables]");
    }
    pattern.declared.pattern = pattern.declared.name;
    if (!pattern.enabled) return merged_.config.disabled_tables.push_back(pattern.declared.name);
    merged_.config.patterns.push_back(complete(pattern));
  }

  const TableDeclaration& complete(TableDraft& table) {
    auto& declared = table.declared;
    declared.expiry.set_rules(table.rules);
    declared.says_forever = declared.says_forever && !declared.expiry.retention;
    if (table.format.kind != TimeKind::none) declared.expiry.time.format = table.format;
    clamp(table.written, "batch", declared.batch, 1'000'000);
    clamp(table.written, "max_batches", declared.max_batches, 100'000);
    if (table.sound) check_table(table.written, declared);
    return declared;
  }

  AggregateDraft* aggregate_named(const std::string& name) {
    const auto found = merged_.aggregates.find(name);
    return found == merged_.aggregates.end() ? nullptr : &found->second;
  }

  std::vector<AggregateDraft*> sources_first() {
    std::vector<AggregateDraft*> order;
    std::set<const AggregateDraft*> seen;
    for (auto& [name, aggregate] : merged_.aggregates) {
      std::vector<AggregateDraft*> chain;
      auto* link = &aggregate;
      for (; link != nullptr && seen.insert(link).second; link = aggregate_named(link->definition.source)) {
        chain.push_back(link);
      }
      if (const auto start = std::ranges::find(chain, link); start != chain.end()) {
        Strings cycle;
        std::transform(start, chain.end(), std::back_inserter(cycle), [](auto* a) { return a->declared.name; });
        remarks_.error(
            (*start)->written, "source",
            fmt::format("these are built on each other in a cycle: {} -> {}", join(cycle, " -> "), cycle[0]));
      }
      order.insert(order.end(), chain.rbegin(), chain.rend());
    }
    return order;
  }

  void check_window(const AggregateDraft& aggregate, const std::optional<Interval>& retention, std::string_view whose) {
    for (const auto& [key, offset] : {std::pair{"start_offset", aggregate.declared.start_offset},
                                      std::pair{"end_offset", aggregate.declared.end_offset}}) {
      if (!offset || !retention || never_shorter(*retention, *offset)) continue;
      remarks_.error(aggregate.written, key,
                     fmt::format("a refresh window of {} reaches into expired data, as the retention of {} is {}; "
                                 "shorten the window or lengthen that retention",
                                 to_string(*offset), whose, to_string(*retention)));
      return;
    }
  }

  void check_columns(const AggregateDraft& aggregate) {
    std::set<std::string_view> names{"bucket"};
    const auto add = [&](std::string_view key, std::string_view name) {
      if (!names.insert(name).second) {
        remarks_.error(aggregate.written, key, fmt::format("the result would have two columns named {}", name));
      }
    };
    for (const auto& name : aggregate.definition.group_by) add("group_by", name);
    for (const auto& column : aggregate.definition.columns) add("columns", column.name);
  }

  void check_bucket(const AggregateDraft& aggregate, const AggregateDraft& source) {
    const auto& upper = aggregate.definition.bucket;
    const auto& lower = source.definition.bucket;
    if (upper == Interval{} || lower == Interval{}) return;
    const auto fixed_upper = upper.months != 0 ? Duration{std::chrono::days{1}} : nominal(upper);
    if (lower.months != 0 ? upper.months != 0 && upper.months % lower.months == 0
                          : fixed_upper % nominal(lower) == Duration::zero()) {
      return;
    }
    remarks_.error(aggregate.written, "bucket",
                   fmt::format("{} is not a whole number of the buckets of {} ({})", to_string(upper),
                               source.declared.name, to_string(lower)));
  }

  void check_source_retention(const AggregateDraft& aggregate, const std::optional<Interval>& retention) {
    const auto& definition = aggregate.definition;
    check_window(aggregate, retention, definition.source);
    if (retention && !never_shorter(*retention, definition.bucket)) {
      remarks_.error(aggregate.written, "bucket",
                     fmt::format("rows of {} expire after {}, before their bucket is complete; use a shorter bucket",
                                 definition.source, to_string(*retention)));
    }
  }

  /// False when the source is to be left alone, and so the aggregate as well.
  bool check_source(AggregateDraft& aggregate) {
    const auto& name = aggregate.definition.source;
    if (const auto table = merged_.tables.find(name); table != merged_.tables.end()) {
      check_source_retention(aggregate, table->second.declared.expiry.retention);
      aggregate.time = table->second.declared.expiry.time;
      if (aggregate.time.format) {
        remarks_.error(aggregate.written, "source", "has a time_format, and buckets need a timestamp, date or epoch");
      }
      return table->second.enabled;
    }
    if (const auto* const source = aggregate_named(name)) {
      check_source_retention(aggregate, source->declared.retention);
      aggregate.time = source->time;
      check_bucket(aggregate, *source);
      return source->enabled;
    }
    remarks_.error(aggregate.written, "source",
                   fmt::format("{} needs a section of its own under tables or aggregates{}", name, suggestion(name)));
    return true;
  }

  void settle_definition(AggregateDraft& aggregate) {
    const auto& written = aggregate.written;
    Strings missing{"source", "bucket", "columns"};
    if (std::erase_if(missing, [&](const auto& key) { return written.find(key); }) == 0 && !written.find("group_by") &&
        !written.find("time_zone")) {
      return;
    }
    if (aggregate.sound && !missing.empty()) {
      remarks_.error(written, "", fmt::format("to be created by ebbkeep it also needs {}", join(missing, " and ")));
    }
    check_columns(aggregate);
    if (written.find("source") != nullptr && !check_source(aggregate)) {
      remarks_.warn(written, "source", "is not enabled, so this aggregate is left alone too");
      aggregate.enabled = false;
    }
    aggregate.declared.definition = aggregate.definition;
  }

  void settle_aggregate(AggregateDraft& aggregate) {
    if (aggregate.enabled) settle_definition(aggregate);
    if (!aggregate.enabled) return;
    const auto& declared = aggregate.declared;
    if (declared.start_offset && declared.end_offset && never_shorter(*declared.end_offset, *declared.start_offset)) {
      remarks_.error(
          aggregate.written, "start_offset",
          fmt::format("must be longer than end_offset ({}), or the window is empty", to_string(*declared.end_offset)));
    }
    check_window(aggregate, declared.retention, "the aggregate itself");
    merged_.config.aggregates.push_back(declared);
    if (aggregate.written.find("retention") != nullptr) {
      merged_.config.tables.push_back(
          {.name = declared.name,
           .expiry = {.time = {"bucket", aggregate.time.unit, aggregate.time.zone}, .retention = declared.retention},
           .says_forever = !declared.retention,
           .of_aggregate = true});
    }
  }

  Merged& merged_;
  Remarks& remarks_;
  int suggestions_left_ = 10;
};

}  // namespace

void settle_declarations(Merged& merged, Remarks& remarks) {
  if (merged.tables.size() > max_declarations) {
    remarks.error(merged.tables.rbegin()->second.written.origin, too_many("tables"));
  } else if (merged.aggregates.size() > max_declarations) {
    remarks.error(merged.aggregates.rbegin()->second.written.origin, too_many("aggregates"));
  } else {
    Review{merged, remarks}.run();
  }
}

}  // namespace ebbkeep::conf
