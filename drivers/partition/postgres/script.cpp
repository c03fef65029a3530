#include "drivers/partition/postgres/script.h"

#include <set>

#include <fmt/core.h>

#include "core/partition/bounds.h"
#include "core/text/append.h"
#include "core/text/text.h"
#include "drivers/catalog/postgres/replacement.h"
#include "drivers/partition/postgres/foreign_keys.h"
#include "drivers/partition/postgres/leftovers.h"

namespace ebbkeep::partition {
namespace {

/// Of a name's 63 bytes, this leaves room for a label and for what an index adds.
constexpr std::size_t longest_stem = 34;

/// Gives out names for a table's partitions that nothing in its schema has, apart from copies of its catch-all.
class PartitionNames {
 public:
  PartitionNames(Connection& db, const QualifiedName& table) : schema_(table.schema), stem_(table.name) {
    std::size_t length = std::min(stem_.size(), longest_stem);
    while (length < stem_.size() && (static_cast<unsigned char>(stem_[length]) & 0xc0U) == 0x80U) --length;
    stem_.resize(length);
    for (const Row& row :
         db.rows(sql_file("partition/postgres/taken_names.sql"), {db.quote(schema_), stem_, copy_comment(table)})) {
      taken_.insert(row["relname"].text());
    }
  }

  void release(const QualifiedName& name) { taken_.erase(name.name); }

  QualifiedName take(const std::string& label) {
    std::string name = fmt::format("{}_{}", stem_, label);
    // like.sql gives the second name to the index of a replica identity.
    for (int number = 2; taken_.contains(name) || taken_.contains(name + "_id"); ++number) {
      name = fmt::format("{}_{}_{}", stem_, label, number);
    }
    taken_.insert(name);
    return {schema_, name};
  }

 private:
  std::string schema_;
  std::string stem_;
  std::set<std::string> taken_;
};

class ScriptWriter {
 public:
  ScriptWriter(Session& session, const Relation& table, const PartitionSet& set, const Work& work)
      : session_(session),
        db_(session.db),
        table_(table),
        set_(set),
        work_(work),
        becomes_(work.change.catch_all_becomes),
        parent_(db_.quote(table.name)),
        names_(db_, table.name),
        keys_(read_foreign_keys(session, table)) {}

  Script write() {
    const bool detaching = detaches(set_, work_);
    const std::string_view mode = detaching ? "ACCESS EXCLUSIVE" : "SHARE ROW EXCLUSIVE";
    if (detaching) script_.prepare = keys_.drop;
    if (set_.catch_all) script_.former_catch_all = set_.catch_all->name;
    if (table_.kind == RelationKind::table) {
      replace_with_parent();
    } else if (detaching) {
      detach_catch_all();
    }
    for (const std::string& neighbour : keys_.neighbours) {
      script_.locks.push_back(fmt::format("LOCK TABLE {} IN {} MODE", neighbour, mode));
    }
    // A writer that had already chosen the catch-all would fail once its row belonged in a new partition.
    script_.locks.push_back(fmt::format("LOCK TABLE ONLY {} IN {} MODE", parent_, mode));
    if (set_.catch_all) script_.locks.back() += "; LOCK TABLE " + db_.quote(set_.catch_all->name);
    if (work_.change.copies_catch_all) {
      replace_with_copies();
    } else {
      add_partitions(detaching);
    }
    if (detaching) append(script_.attach, keys_.add_again);
    return std::move(script_);
  }

 private:
  /// The parameters of like.sql.
  struct Likeness {
    std::uint32_t model = 0;
    std::vector<std::string> names;
    Value partition_column;
    Value source;
    bool all_indexes = false;
  };

  std::vector<Row> create_like(const Likeness& like) {
    return db_.rows(sql_file("partition/postgres/like.sql"), {table_.oid, like.model, json_list(like.names),
                                                              like.partition_column, like.source, like.all_indexes});
  }

  void create_empty(const Likeness& like) {
    for (const Row& row : create_like(like)) script_.prepare.push_back(row["text"].text());
  }

  void replace_with_parent() {
    script_.former_catch_all = names_.take(becomes_ ? range_label(set_.key, becomes_->lower) : "default");
    const std::string& first = script_.former_catch_all.name;
    std::vector<std::string> after;
    for (const Row& row :
         db_.rows(postgres::replacement_sql("partition/postgres/conversion.sql"), {table_.oid, first})) {
      const std::string& phase = row["phase"].text();
      (phase == "lock" ? script_.locks : phase == "before" ? script_.prepare : after).push_back(row["text"].text());
    }
    create_empty(
        {.model = table_.oid, .names = {table_.name.name}, .partition_column = set_.key.column, .source = first});
    append(script_.prepare, after);
  }

  void detach_catch_all() {
    const QualifiedName& name = set_.catch_all.value().name;
    script_.prepare.push_back(fmt::format("ALTER TABLE {} DETACH PARTITION {}", parent_, db_.quote(name)));
    if (!becomes_ || name.schema != table_.name.schema) return;
    script_.former_catch_all = names_.take(range_label(set_.key, becomes_->lower));
    names_.release(name);
    script_.prepare.push_back(
        fmt::format("ALTER TABLE {} RENAME TO {}", db_.quote(name), db_.quote(script_.former_catch_all.name)));
  }

  void add_partitions(bool detaching) {
    std::vector<std::string> made;
    for (const Range& range : work_.change.created) {
      const QualifiedName name = names_.take(range_label(set_.key, range.lower));
      made.push_back(name.name);
      attach(name, range);
    }
    if (becomes_) attach(script_.former_catch_all, becomes_);
    if (becomes_ || !set_.catch_all) {
      const QualifiedName name = names_.take("default");
      made.push_back(name.name);
      attach(name, std::nullopt);
    } else if (detaching) {
      attach(script_.former_catch_all, std::nullopt);
    }
    create_empty({.model = set_.model, .names = made});
  }

  void replace_with_copies() {
    const Partition& former = set_.catch_all.value();
    script_.prepare.push_back("DROP TABLE " + db_.quote(former.name));
    std::vector<std::string> conditions;
    for (const Range& range : work_.change.created) {
      conditions.push_back(set_.inside(session_, range));
      attach(copy(range_label(set_.key, range.lower), set_.model, conditions.back()), range);
    }
    const QualifiedName rest = copy("default", former.oid, "((" + join(conditions, ") OR (") + ")) IS NOT TRUE");
    attach(rest, std::nullopt);
    if (former.is_default && former.name.schema == rest.schema) {
      script_.attach.push_back(
          fmt::format("ALTER TABLE {} RENAME TO {}", db_.quote(rest), db_.quote(former.name.name)));
    }
  }

  /// Adds a table that is filled with the catch-all's rows for which `condition` is true.
  QualifiedName copy(const std::string& label, std::uint32_t model, const std::string& condition) {
    QualifiedName name = names_.take(label);
    Script::Copy& copy = script_.copy;
    copy.tables.push_back(name);
    for (const Row& row : create_like({.model = model, .names = {name.name}, .all_indexes = true})) {
      (row["unvalidated_check"].flag() ? copy.add_checks : copy.create).push_back(row["text"].text());
    }
    const std::string comment = fmt::format("COMMENT ON TABLE {} IS ", db_.quote(name));
    copy.create.push_back(comment + db_.literal(copy_comment(table_.name)));
    script_.prepare.push_back(comment + "NULL");

    std::vector<std::string> columns;
    for (const Column& column : table_.columns) {
      if (!column.generated) columns.push_back(column.name);
    }
    copy.fill.push_back(fmt::format("INSERT INTO {0} ({1}) SELECT {1} FROM {2} WHERE {3}", db_.quote(name),
                                    quote_names(Dialect::postgres, columns), db_.quote(script_.former_catch_all),
                                    condition));
    return name;
  }

  void attach(const QualifiedName& name, const std::optional<Range>& range) {
    const std::string bound = range ? fmt::format("FOR VALUES FROM ({}) TO ({})", set_.literal(session_, range->lower),
                                                  set_.literal(session_, range->upper))
                                    : "DEFAULT";
    script_.attach.push_back(fmt::format("ALTER TABLE {} ATTACH PARTITION {} {}", parent_, db_.quote(name), bound));
  }

  Session& session_;
  Connection& db_;
  const Relation& table_;
  const PartitionSet& set_;
  const Work& work_;
  const std::optional<Range>& becomes_;
  std::string parent_;
  PartitionNames names_;
  ForeignKeys keys_;
  Script script_;
};

}  // namespace

bool detaches(const PartitionSet& set, const Work& work) {
  return set.catch_all && (!set.catch_all->is_default || work.empties_catch_all());
}

Script write_script(Session& session, const Relation& table, const PartitionSet& set, const Work& work) {
  return ScriptWriter(session, table, set, work).write();
}

}  // namespace ebbkeep::partition
