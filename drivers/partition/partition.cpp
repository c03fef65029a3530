#include "drivers/partition/partition.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/partition/bounds.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/catalog/inspect.h"
#include "drivers/catalog/postgres/partman.h"
#include "drivers/history/run_log.h"
#include "drivers/partition/id_history.h"
#include "drivers/partition/partitioner.h"

namespace ebbkeep::partition {
namespace {

constexpr int conversion_attempts = 16;
constexpr int upkeep_attempts = 6;
/// Writers can use partitions up as fast as they are made, so a run makes only so many changes after it has caught up.
constexpr int most_further_changes = 2;

const Backend& backend(const Session& session) {
  return for_dialect(session.db.dialect(), postgres_backend, mysql_backend);
}

/// One table's partitions, as last read.
class PartitionedTable {
 public:
  PartitionedTable(Session& session, const Server& server, const Table& table)
      : session_(session),
        server_(server),
        table_(table),
        dialect_(backend(session).partitioner(session, server, table)) {
    find_key();
    if (key_) reread();
  }

  [[nodiscard]] const std::optional<Key>& key() const { return key_; }
  [[nodiscard]] Partitioner& dialect() const { return *dialect_; }
  void reread() { ranges_ = dialect_->read_ranges(key_.value()); }

  std::vector<Problem> obstacles() {
    if (const std::optional<Problem> problem = partman_problem(session_, table_.relation)) return {*problem};
    if (!key_) return key_problems_;
    const TableDeclaration& declared = table_.declared;
    if (!table_.relation.rights.owner) {
      return {{fmt::format("{} does not own it, so cannot make its partitions", server_.user),
               fmt::format("GRANT {} TO {}", session_.db.quote(table_.relation.owner), server_.user)}};
    }
    if (plain() && table_.record && table_.record->converting) {
      return {
          {"an online copy of it is unfinished", "finish that, or run: ebbkeep cleanup " + shell_word(declared.name)}};
    }
    if (declared.partition_by.value_or(key_->column) != key_->column) {
      return {{fmt::format("it is partitioned by {}, not by {}", key_->column, *declared.partition_by),
               "remove partition_by"}};
    }
    if (key_->time && key_->time->whole_days() &&
        nominal(declared.partition_interval.value()) % std::chrono::days{1} != Duration{}) {
      return {{key_->column + " holds days, so partitions must span whole days", "correct partition_interval"}};
    }
    std::vector<Problem> problems = dialect_->obstacles();
    if (problems.empty() && plain() && !key_->time && !declared.partition_by && !dialect_->last_generated_id() &&
        !ids().increases()) {
      problems.push_back(
          {fmt::format("it cannot be partitioned: its unique keys lack {}, and {} does not increase with time",
                       declared.expiry.time.column, key_->column),
           fmt::format("add {} to each unique key, or remove partition_interval", declared.expiry.time.column)});
    }
    return problems;
  }

  Position present() {
    if (!key_.value().time) return ids().present(dialect_->last_generated_id());
    const auto elapsed = std::chrono::floor<Duration>(std::chrono::steady_clock::now() - server_.seen_at);
    return present_position(*key_->time, server_.now + elapsed);
  }

  /// The range that is being written to and those that follow it. The catch-all can stand in for the first.
  std::vector<Range> ranges_in_use(Position present) {
    std::vector<Range> ranges = ranges_;
    const std::optional<Range> gap = gap_at(ranges, present);
    if (gap && table_.declared.partition_interval && gap->upper <= next_bound(present, present)) {
      ranges.insert(std::ranges::upper_bound(ranges, *gap), *gap);
    }
    return ranges_from(ranges, present);
  }

  std::vector<Range> missing(Position present) {
    const auto next = [&](Position position) { return next_bound(present, position); };
    return missing_ranges(ranges_, present, table_.declared.partitions_ahead, next, greatest_bound(key_.value()));
  }

  Work due() {
    const Position now = present();
    // Expired rows need no partition, unless they are purged by another column than the key.
    const Expiry& expiry = table_.declared.expiry;
    const bool expires_by_key = key_.value().column == expiry.time.column && expiry.retention;
    const Position oldest =
        expires_by_key ? (Instant{Duration{now}} - *expiry.retention).time_since_epoch().count() : lowest;
    return dialect_->plan(missing(now), {oldest, now});
  }

 private:
  [[nodiscard]] bool plain() const { return table_.relation.kind == RelationKind::table; }
  IdHistory ids() { return {session_, table_, key_.value(), ranges_}; }

  Position next_bound(Position present, Position position) {
    const std::optional<TimeColumn>& time = key_.value().time;
    if (time) return next_time_bound(*time, table_.declared.partition_interval.value(), position);
    if (!id_width_) id_width_ = ids().width(present);
    return next_id_bound(*id_width_, position);
  }

  void find_key() {
    if (plain()) {
      auto chosen = choose_key(table_, server_.dialect);
      if (const Key* key = std::get_if<Key>(&chosen)) key_ = *key;
      if (!key_) key_problems_ = std::get<std::vector<Problem>>(chosen);
      return;
    }
    const bool partitioned = table_.relation.kind == RelationKind::partitioned;
    if (const std::optional<std::string> column = partitioned ? dialect_->range_column() : std::nullopt) {
      key_ = key_of(table_, *column);
    }
    key_problems_ = {{partitioned ? "it is not partitioned by ranges of one time or integer column"
                                  : fmt::format("it is a {}", to_string(table_.relation.kind)),
                      "remove partition_interval"}};
  }

  Session& session_;
  const Server& server_;
  const Table& table_;
  std::unique_ptr<Partitioner> dialect_;
  std::optional<Key> key_;
  std::vector<Problem> key_problems_;
  std::vector<Range> ranges_;
  std::optional<std::int64_t> id_width_;
};

/// Plans and applies one transaction's work, again from the start when it meets a lock or the table has changed.
Work apply_next(Session& session, PartitionedTable& table, Copying copying, int attempts) {
  Work work;
  int attempt = 0;
  with_retry(
      session,
      [&] {
        if (attempt > 0) table.reread();
        work = table.due();
        if (work.copies_many_rows && copying == Copying::few_rows) work = {};
        if (!work.empty()) table.dialect().apply(work, attempt++);
      },
      attempts);
  return work;
}

struct Upkeep {
  std::vector<std::string> done;
  std::optional<std::string> postponed;
};

Upkeep keep_up(Session& session, const Server& server, const Table& table, Copying copying) {
  Upkeep upkeep;
  if (!table.declared.partition_interval || table.relation.kind != RelationKind::partitioned || !table.time()) {
    return upkeep;
  }
  PartitionedTable partitioned(session, server, table);
  if (!partitioned.obstacles().empty()) return upkeep;
  try {
    const Position start = partitioned.present();
    for (int further = 0; further <= most_further_changes; further += partitioned.missing(start).empty() ? 1 : 0) {
      const Work work = apply_next(session, partitioned, copying, upkeep_attempts);
      if (work.empty()) break;
      upkeep.done.push_back("created " + counted(work.new_partitions(), "partition") +
                            (work.empties_catch_all() ? ", and took rows out of the catch-all" : ""));
      log_action(session, "partitions", table.declared.name, upkeep.done.back());
      partitioned.reread();
    }
  } catch (const Postponed& reason) {
    upkeep.postponed = reason.what();
  }
  if (partitioned.dialect().unfinished()) partitioned.dialect().finish();
  if (partitioned.dialect().analyze()) upkeep.done.emplace_back("analyzed the parent table");
  return upkeep;
}

std::optional<Problem> shortage(const Key& key, Position present, const std::vector<Range>& in_use) {
  const std::string remedy = "create more, or declare it with partition_interval and let ebbkeep do so";
  if (in_use.empty()) return Problem{"it has no partition of its own for new rows", remedy};
  const Position end = in_use.back().upper;
  if (end == highest || in_use.size() > 2) return std::nullopt;
  if (!key.time) {
    if (in_use.size() > 1) return std::nullopt;
    return Problem{fmt::format("it runs out of partitions at {} {}, after {} more", key.column, format_count(end),
                               format_count(end - present)),
                   remedy};
  }
  const Duration left{end - present};
  if (left > std::chrono::days{in_use.size() == 1 ? 31 : 2}) return std::nullopt;
  return Problem{"it runs out of partitions in " + format_duration(left), remedy};
}

}  // namespace

PartitionFacts examine(Session& session, const Server& server, const Table& table) {
  PartitionedTable partitioned(session, server, table);
  PartitionFacts facts{.obstacles = partitioned.obstacles()};
  if (!facts.obstacles.empty()) return facts;
  facts.column = partitioned.key()->column;
  facts.by_time = partitioned.key()->time.has_value();
  if (table.relation.kind == RelationKind::table) {
    facts.cautions = partitioned.dialect().cautions(partitioned.missing(partitioned.present()));
    facts.copies_rows = partitioned.dialect().conversion_copies_rows();
    return facts;
  }
  const Work work = partitioned.due();
  facts.missing = work.new_partitions();
  facts.empties_catch_all = work.empties_catch_all();
  facts.copies_rows = work.copies_many_rows;
  facts.unfinished = partitioned.dialect().unfinished();
  return facts;
}

std::vector<std::string> preview(Session& session, const Server& server, const Table& table) {
  PartitionedTable partitioned(session, server, table);
  const Work work = partitioned.due();
  return work.empty() ? std::vector<std::string>{} : partitioned.dialect().statements(work);
}

void convert(Session& session, const Server& server, const Table& table) {
  PartitionedTable plain(session, server, table);
  const auto current = [&] { return inspect(session, table.declared.name).tables.at(0); };
  try {
    apply_next(session, plain, Copying::any, conversion_attempts);
  } catch (const std::exception&) {
    if (session.stop.stop_requested()) throw;
    // Another process may have converted it first.
    if (current().relation.kind != RelationKind::partitioned) {
      failure_of([&] { plain.dialect().finish(); });
      throw;
    }
  }
  keep_up(session, server, current(), Copying::any);
}

std::vector<std::string> maintain(Session& session, const Server& server, const Table& table) {
  Upkeep upkeep = keep_up(session, server, table, Copying::few_rows);
  if (upkeep.postponed) upkeep.done.push_back(*upkeep.postponed);
  return upkeep.done;
}

std::optional<std::string> catch_up(Session& session, const Server& server, const Table& table, Copying copying) {
  return keep_up(session, server, table, copying).postponed;
}

std::optional<std::int64_t> count_ahead(Session& session, const Server& server, const Table& table) {
  if (table.relation.kind != RelationKind::partitioned) return std::nullopt;
  PartitionedTable partitioned(session, server, table);
  if (!partitioned.key()) return std::nullopt;
  return std::max<std::int64_t>(std::ssize(partitioned.ranges_in_use(partitioned.present())) - 1, 0);
}

std::vector<std::pair<QualifiedName, Problem>> running_out(Session& session, const Server& server) {
  std::vector<std::pair<QualifiedName, Problem>> found;
  const Catalog catalog = inspect(session);
  for (Relation& relation : observe(session, server, backend(session).range_partitioned_tables(session))) {
    const auto declared =
        std::ranges::find(catalog.tables, relation.name, [](const Table& each) { return each.relation.name; });
    const Table table = declared == catalog.tables.end() ? Table{.relation = std::move(relation)} : *declared;
    // A table that this role may not read, or that is locked, is passed over.
    failure_of([&] {
      PartitionedTable partitioned(session, server, table);
      const std::optional<Key>& key = partitioned.key();
      // An integer without a sequence may be a tenant's number, which does not grow.
      if (!key || (!key->time && !table.declared.partition_interval && !partitioned.dialect().last_generated_id()))
        return;
      const Position present = partitioned.present();
      std::optional<Problem> problem = shortage(*key, present, partitioned.ranges_in_use(present));
      if (problem && table.declared.partition_interval) {
        problem->remedy =
            !partitioned.obstacles().empty() || !partitioned.due().empty()
                ? "run: ebbkeep ensure"
                : "its catch-all holds rows for the missing ranges; raise partitions_ahead to reach past them";
      }
      if (problem) found.emplace_back(table.relation.name, *problem);
    });
  }
  return found;
}

std::vector<Problem> unfinished(Session& session, const Server& server) {
  return backend(session).leftovers(session, server);
}

}  // namespace ebbkeep::partition
