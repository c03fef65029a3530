#include "drivers/retention/postgres/list_parts.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/text/text.h"
#include "drivers/catalog/partitions.h"
#include "drivers/db/time_sql.h"
#include "drivers/retention/declared_tables.h"
#include "drivers/retention/reach.h"

namespace ebbkeep::retention::postgres {
namespace {

using Storage = Partition::Storage;

constexpr std::string_view own_toast_bytes = "pg_relation_size(c.reltoastrelid)";
/// Citus gives a table's size with and without TOAST. The first also has the free space map, which is under 0.1%.
constexpr std::string_view shards_toast_bytes =
    "(citus_table_size(c.oid) - 1.001 * citus_relation_size(c.oid))::bigint";

struct Listed {
  Part part;
  std::optional<std::string> lower;  ///< Of its range of times, as SQL.
  bool statement_effects = false;    ///< Statements on it set off triggers, rules or policies.
  bool owned = false;
  std::int64_t columns = 0;
  bool declared_apart = false;  ///< Another declaration speaks for it, or it is the archive.
};

class Listing {
 public:
  Listing(Session& session, const Server& server, const Table& table, const ExpirySql& terms)
      : session_(session), table_(table), terms_(terms), partitions_(list_partitions(session, table.relation)) {
    if (has_chunks(table) && partitions_.empty()) return;
    // Chunks hang from the hypertable that stores an aggregate, not from its view.
    Partition root{.oid = has_chunks(table) ? partitions_[0].parent_oid : table.relation.oid,
                   .name = has_chunks(table) ? partitions_[0].parent : table.relation.name,
                   .storage = has_chunks(table) || table.relation.kind == RelationKind::partitioned
                                  ? Storage::partitions
                                  : Storage::rows};
    if (!partitions_.empty() && !has_chunks(table)) declared_.emplace(session, server);
    partitions_.insert(partitions_.begin(), root);
    for (const Row& row : describe()) add(partitions_.at(static_cast<std::size_t>(row["place"].integer())), row);
  }

  std::vector<Part> parts() {
    std::vector<Part> parts;
    for (const std::uint32_t oid : order_) {
      Listed& each = listed_.at(oid);
      if (each.declared_apart || (has_chunks(table_) && each.part.ancestors.empty())) continue;
      address(each);
      parts.push_back(std::move(each.part));
    }
    return parts;
  }

 private:
  /// Wide enough for the ends of any range, which need not fit the column.
  [[nodiscard]] std::string range_type() const {
    const TimeColumn& time = terms_.time;
    if (time.is_instant()) return "timestamptz";
    if (is_temporal(time.kind)) return "timestamp";
    return is_numeric(table_.relation.column(time.name)->time_kind) ? "numeric" : time.type == "uuid" ? "uuid" : "text";
  }

  /// One end of a range of times, as a value of range_type.
  [[nodiscard]] std::optional<std::string> end(const Partition& partition, bool upper) const {
    const std::optional<std::string>& text = upper ? partition.upper : partition.lower;
    const std::optional<std::int64_t>& ticks = upper ? partition.upper_ticks : partition.lower_ticks;
    if (partition.key != terms_.time.name || !text) return std::nullopt;
    if (ticks && range_type() == "uuid")
      return cutoff_literal(session_, terms_.time, Instant{Duration{*ticks}}).substr(1, 36);
    return ticks && range_type() == "timestamptz" && !text->ends_with("infinity") ? *text + " +00" : *text;
  }

  [[nodiscard]] std::optional<std::string> end_sql(const Partition& partition, bool upper) const {
    const std::optional<std::string> text = end(partition, upper);
    // A bare number keeps the comparison in the column's own type, where its index serves.
    const bool bare = range_type() == "numeric" && text && text->find_first_not_of("-.0123456789") == std::string::npos;
    return !text || bare ? text : session_.db.literal(*text) + "::" + range_type();
  }

  [[nodiscard]] bool by_id(const Partition& partition) const {
    const Column* key = partition.key ? table_.relation.column(*partition.key) : nullptr;
    return key != nullptr && key->name != terms_.time.name && key->is_integer() &&
           partition.parent_oid == table_.relation.oid;
  }

  std::vector<Row> describe() {
    nlohmann::json list = nlohmann::json::array();
    std::map<std::uint32_t, int> depths;
    for (const Partition& each : partitions_) {
      const int depth = depths[each.oid] = depths[each.parent_oid] + 1;
      nlohmann::json& item =
          list.emplace_back(nlohmann::json{{"place", list.size()}, {"oid", each.oid}, {"depth", depth}});
      if (const auto lower = end(each, false)) item["lower"] = *lower;
      if (const auto upper = end(each, true)) item["upper"] = *upper;
      if (by_id(each) && each.upper) item["last_id"] = *each.upper;
    }
    return session_.db.rows(
        fmt::format(fmt::runtime(sql_file("retention/postgres/parts.sql")), fmt::arg("type", range_type()),
                    fmt::arg("bound", terms_.bound),
                    fmt::arg("last_bound", cutoff_literal(session_, terms_.time, terms_.last_cutoff)),
                    fmt::arg("toast_bytes", table_.relation.distributed ? shards_toast_bytes : own_toast_bytes),
                    fmt::arg("frozen", has_chunks(table_) ? "CASE WHEN p.place > 0 AND c.relkind = 'r' THEN "
                                                            "_timescaledb_functions.chunk_status(c.oid) & 4 > 0 END"
                                                          : "false")),
        {list.dump(), terms_.time.name});
  }

  void add(const Partition& partition, const Row& row) {
    const auto parent = listed_.find(partition.parent_oid);
    // Its parent starts after the cutoff, or it has two parents.
    if ((partition.parent_oid != 0 && parent == listed_.end()) || listed_.contains(partition.oid)) return;
    const bool compressed = partition.storage == Storage::compressed;
    Listed each{.part = {.oid = partition.oid,
                         .name = partition.name,
                         .holds_rows = partition.storage != Storage::partitions,
                         .understood = partition.storage != Storage::unknown &&
                                       (row["ordinary"].flag() || compressed) && !row["frozen"].flag(),
                         .heap = partition.storage == Storage::rows && !table_.relation.distributed,
                         .compressed = compressed,
                         .time_index = row["time_index"].flag() && !compressed,
                         .has_triggers = row["row_triggers"].flag() || row["statement_effects"].flag(),
                         .referenced = row["referenced"].flag(),
                         .wholly_expired = row["wholly_expired"].flag(),
                         .bounded = partition.upper.has_value(),
                         .oldest = !partition.lower,
                         .id_column = by_id(partition) && !partition.is_default ? partition.key : std::nullopt,
                         .upper = end_sql(partition, true).value_or(""),
                         .large_estimate = compressed ? std::nullopt : row["large_estimate"].maybe_integer()},
                .lower = end_sql(partition, false),
                .statement_effects = row["statement_effects"].flag(),
                .owned = row["owned"].flag(),
                .columns = row["columns"].integer()};
    if (!compressed && row["toast_bytes"].maybe_integer() > most_batch_bytes) each.part.weight = weight();
    each.declared_apart = parent != listed_.end() && has_other_declared_ancestor(row["all_ancestors"]);
    if (parent != listed_.end()) relate(each, parent->second, row["visible"].flag());
    order_.push_back(partition.oid);
    listed_.emplace(partition.oid, std::move(each));
  }

  /// For a child with several parents, whose rows are those of each.
  [[nodiscard]] bool has_other_declared_ancestor(const Value& ancestors) const {
    if (ancestors.null()) return false;
    const auto other = [&](const nlohmann::json& ancestor) {
      const QualifiedName name{ancestor.at(0), ancestor.at(1)};
      return name != table_.relation.name && std::ranges::count(table_.relation.ancestors, name) == 0 &&
             declared_->find(name, ancestor.at(2));
    };
    const nlohmann::json list = nlohmann::json::parse(ancestors.text());
    return std::any_of(list.begin(), list.end(), other);
  }

  /// It reads the size of a value that is stored out of line without fetching the value.
  [[nodiscard]] std::string weight() const {
    std::vector<std::string> sizes;
    for (const Column& column : table_.relation.columns) {
      sizes.push_back(fmt::format("coalesce(pg_column_size({}), 0)::bigint", session_.db.quote(column.name)));
    }
    return join(sizes, " + ");
  }

  void relate(Listed& each, const Listed& parent, bool visible) {
    Part& part = each.part;
    part.ancestors = parent.part.ancestors;
    part.ancestors.push_back({parent.part.oid, parent.part.name});
    part.referenced = part.referenced || parent.part.referenced;
    part.extra_columns = each.columns > listed_.at(order_.front()).columns;
    // TimescaleDB drops no chunk of a hypertable that a foreign key refers to, even an empty one.
    part.droppable = part.wholly_expired && !parent.part.wholly_expired && !(has_chunks(table_) && part.referenced);
    if (!part.wholly_expired && parent.part.wholly_expired) part.upper = parent.part.upper;
    part.wholly_expired = part.wholly_expired || parent.part.wholly_expired;
    each.declared_apart = each.declared_apart || parent.declared_apart ||
                          (table_.archive && table_.archive->oid == part.oid) ||
                          (declared_ && declared_->find(part.name, visible));
    if (!each.declared_apart && part.understood) return;
    part.droppable = false;
    for (const Part::Ancestor& above : part.ancestors) listed_.at(above.oid).part.droppable = false;
  }

  /// A part is addressed directly unless that would pass by something on the declared table, or meet something that
  /// the declared table's users do not.
  void address(Listed& each) const {
    Part& part = each.part;
    const Listed& root = listed_.at(order_.front());
    const std::string alias = " AS " + session_.db.quote(table_.relation.name.name);
    part.direct = part.ancestors.empty() ||
                  (!root.statement_effects && !each.statement_effects && each.owned && !part.compressed);
    part.from = part.direct ? "ONLY " + session_.db.quote(part.name) + alias
                            : session_.db.quote(part.ancestors[0].name) + alias;
    if (part.direct) return;
    part.has_triggers = part.has_triggers || root.part.has_triggers;
    // TimescaleDB misapplies conditions on system columns to compressed rows.
    if (has_chunks(table_)) part.heap = false;
    // On a Citus worker, tableoid is a shard's. So a partition that no range of times sets apart is reached together
    // with its siblings, which must then all be this declaration's to purge.
    const bool sharded = table_.relation.distributed;
    if (sharded && !each.lower && part.upper.empty()) part.understood = part.understood && all_parts_are_own();
    part.filter = all_of({each.lower ? terms_.column + " >= " + *each.lower : "",
                          part.upper.empty() ? "" : terms_.column + " < " + part.upper,
                          has_chunks(table_) || sharded ? "" : fmt::format("tableoid = {}", part.oid)});
  }

  [[nodiscard]] bool all_parts_are_own() const {
    return std::ranges::all_of(
        listed_, [](const auto& entry) { return entry.second.part.understood && !entry.second.declared_apart; });
  }

  Session& session_;
  const Table& table_;
  const ExpirySql& terms_;
  std::vector<Partition> partitions_;  ///< The table itself first.
  std::optional<DeclaredTables> declared_;
  std::map<std::uint32_t, Listed> listed_;
  std::vector<std::uint32_t> order_;
};

}  // namespace

std::vector<Part> list_parts(Session& session, const Server& server, const Table& table, const ExpirySql& terms) {
  return Listing(session, server, table, terms).parts();
}

}  // namespace ebbkeep::retention::postgres
