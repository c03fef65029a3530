#include "drivers/retention/mysql/triggers.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "core/purge/trigger_text.h"
#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/catalog/mysql/grants.h"

namespace ebbkeep::retention::mysql {
namespace {

using Trigger = ForeignKeys::Trigger;

/// A trigger that a purge may set off.
struct Fired {
  QualifiedName table;  ///< With its database.
  std::string event;
  TriggerText text;
};

bool same_name(const std::string& a, const std::string& b) {
  return lower_case(a) == lower_case(b);
}

// The catalog's own copy of the body has lost the escapes of its strings.
TriggerText text_of(Connection& db, const Trigger& trigger) {
  if (trigger.hidden) return {};
  const Row row = db.row("SHOW CREATE TRIGGER " + db.quote(QualifiedName{trigger.database, trigger.name}));
  return read_trigger(row["SQL Original Statement"].text(), row["sql_mode"].text());
}

/// The catalog lists no routine that the role may not run. But the server says when it has looked for one.
bool names_stored_function(Connection& db, const std::string& word) {
  try {
    db.run("SELECT " + word + "() LIMIT 0");
  } catch (const DatabaseError& error) {
    if (error.ends_session()) throw;
    return is_among(error.code(), "1305 1370 1630");
  }
  return false;
}

bool uses_view_or_routine(Connection& db, const std::vector<Fired>& fired, TriggersOf extent) {
  const std::vector<Row> views =
      db.rows(fmt::format("SELECT TABLE_NAME, TABLE_SCHEMA FROM information_schema.VIEWS WHERE TABLE_SCHEMA {}",
                          extent == TriggersOf::server ? "NOT IN ('mysql', 'sys')" : "= DATABASE()"));
  const std::vector<Row> routines =
      db.rows("SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA <> 'sys'");
  const auto is_stored = [&](const std::string& word) {
    return std::ranges::any_of(routines, [&](const Row& row) { return lower_case(row[0].text()) == word; }) ||
           names_stored_function(db, word);
  };
  return std::ranges::any_of(fired, [&](const Fired& each) {
    const TriggerText& text = each.text;
    const auto is_named = [&](const Row& view) {
      const bool like_a_row = is_among(lower_case(view[1].text()), "old new");
      return (like_a_row ? text.words : text.besides_columns).mention(view[0].text());
    };
    return text.calls_routine || std::ranges::any_of(text.functions, is_stored) || std::ranges::any_of(views, is_named);
  });
}

std::optional<QualifiedName> deleted_table(const TriggerText& text, const std::set<QualifiedName>& guarded) {
  for (const Words& statement : text.deletions) {
    const auto named =
        std::ranges::find_if(guarded, [&](const QualifiedName& table) { return statement.mention(table.name); });
    if (named != guarded.end()) return *named;
  }
  return std::nullopt;
}

QualifiedName with_database(const Server& server, const QualifiedName& table) {
  return {table.schema.empty() ? server.database : table.schema, table.name};
}

bool inserts_into(const Fired& trigger, const QualifiedName& table) {
  return std::ranges::any_of(trigger.text.insertions, [&](const TriggerText::Insertion& each) {
    return each.table.mention(table.name) &&
           (each.database ? each.database->mention(table.schema) : same_name(trigger.table.schema, table.schema));
  });
}

/// The words by which a row of the link's child goes with a parent, or is kept.
Words deciding_words(const References& references, const References::Link& link) {
  Words words(join(link.key.child_columns));
  const auto add = [&](const Expiry& expiry) {
    words.add(join({expiry.time.column, expiry.keep_where.value_or(""), expiry.retention_from.value_or("")}));
    for (const RetentionRule& rule : expiry.rules) words.add(rule.where);
  };
  for (const std::shared_ptr<const Table>& keeper : references.nodes[link.child].keepers) {
    if (keeper) add(keeper->declared.expiry);
    if (keeper && keeper->in_force) add(*keeper->in_force);
  }
  return words;
}

/// The columns that the triggers set in a table, which ebbkeep itself updates if it is `unlinked`.
std::vector<const Words*> assigned_in(const std::vector<Fired>& fired, const QualifiedName& table, bool unlinked) {
  std::vector<const Words*> assigned;
  for (const Fired& each : fired) {
    for (const TriggerText::Update& update : each.text.updates) {
      if (update.tables.mention(table.name)) assigned.push_back(&update.columns);
    }
  }
  if (assigned.empty() && !unlinked) return assigned;
  for (const Fired& each : fired) {
    if (each.event == "UPDATE" && same_name(each.table.name, table.name)) assigned.push_back(&each.text.assigned);
  }
  return assigned;
}

/// Whether an update of some other table can reach the column by ON UPDATE CASCADE.
bool follows_update(const ForeignKeys& keys, const std::vector<Fired>& fired, const QualifiedName& table,
                    const std::string& column) {
  std::vector<std::pair<QualifiedName, std::string>> sources{{table, column}};
  for (std::size_t next = 0; next < sources.size(); ++next) {
    for (const ForeignKey& key : keys.keys) {
      for (std::size_t i = 0; key.child == sources[next].first && i < key.child_columns.size(); ++i) {
        std::pair source{key.parent, key.parent_columns[i]};
        if (same_name(key.child_columns[i], sources[next].second) && std::ranges::count(sources, source) == 0)
          sources.push_back(std::move(source));
      }
    }
  }
  return std::any_of(sources.begin() + 1, sources.end(), [&](const auto& source) {
    return std::ranges::any_of(assigned_in(fired, source.first, false),
                               [&](const Words* words) { return words->mention(source.second); });
  });
}

bool may_attach(const Server& server, const References& references, const References::Link& link,
                const std::vector<Fired>& fired) {
  const QualifiedName child = with_database(server, link.key.child);
  if (std::ranges::any_of(fired, [&](const Fired& each) { return inserts_into(each, child); })) return true;
  const std::vector<const Words*> assigned = assigned_in(fired, child, references.unlinks(link.child));
  const Words deciding = deciding_words(references, link);
  return std::ranges::any_of(references.nodes[link.child].relation.columns, [&](const Column& column) {
    const auto sets_it = [&](const Words* words) { return column.generated || words->mention(column.name); };
    return deciding.mention(column.name) &&
           (std::ranges::any_of(assigned, sets_it) ||
            follows_update(references.schema->keys, fired, link.key.child, column.name));
  });
}

std::optional<QualifiedName> attached_table(const Server& server, const References& references,
                                            const std::vector<Fired>& reached) {
  std::vector<Fired> fired;
  std::ranges::copy_if(reached, std::back_inserter(fired), [&](const Fired& each) {
    return each.event != "INSERT" ||
           std::ranges::count(references.archives, each.table.name, &QualifiedName::name) > 0 ||
           std::ranges::any_of(reached, [&](const Fired& other) { return inserts_into(other, each.table); });
  });
  for (const References::Link* link : references.exposed_links()) {
    if (may_attach(server, references, *link, fired)) return link->key.child;
  }
  return std::nullopt;
}

/// Each table with the event that reaches it.
std::deque<std::pair<QualifiedName, std::string>> changed_tables(const References& references) {
  std::deque<std::pair<QualifiedName, std::string>> tables{{references.nodes[0].relation.name, "DELETE"}};
  for (const References::Link& link : references.links) {
    if (link.listed || link.unlinked) tables.emplace_back(link.key.child, link.listed ? "DELETE" : "UPDATE");
  }
  for (const QualifiedName& archive : references.archives) tables.emplace_back(archive, "INSERT");
  return tables;
}

}  // namespace

ForeignKeys::Triggers list_triggers(Connection& db, TriggersOf extent) {
  ForeignKeys::Triggers triggers;
  for (const Row& row : db.rows(fmt::format(
           "SELECT EVENT_OBJECT_TABLE AS host, TRIGGER_SCHEMA AS place, TRIGGER_NAME AS name, EVENT_MANIPULATION AS "
           "event, ACTION_STATEMENT IS NULL AS hidden FROM information_schema.TRIGGERS{}",
           extent == TriggersOf::server ? "" : " WHERE TRIGGER_SCHEMA = DATABASE()"))) {
    triggers.insert(
        {row["host"].text(), {row["place"].text(), row["name"].text(), row["event"].text(), row["hidden"].flag()}});
  }
  return triggers;
}

TriggerReading read_triggers(Connection& db, const Server& server, const References& references, TriggersOf extent) {
  const ForeignKeys::Triggers triggers =
      extent == TriggersOf::server ? list_triggers(db, extent) : references.schema->keys.triggers;
  if (triggers.empty()) return {};
  std::set<QualifiedName> guarded = references.schema->keys.cascading_to(references.archived_dependents());
  guarded.insert(references.schema->cascade_to_declared.begin(), references.schema->cascade_to_declared.end());
  TriggerReading found;
  std::vector<Fired> fired;
  std::set<std::string> databases;
  std::set<const Trigger*> read;
  for (auto pending = changed_tables(references); !pending.empty(); pending.pop_front()) {
    const QualifiedName table = with_database(server, pending.front().first);
    const std::string event = pending.front().second;
    for (auto [at, end] = triggers.equal_range(table.name); at != end; ++at) {
      const Trigger& trigger = at->second;
      if (!same_name(trigger.database, table.schema) || (!event.empty() && trigger.event != event) ||
          !read.insert(&trigger).second)
        continue;
      found.names.push_back(trigger.name);
      if (trigger.hidden) found.hidden_in = trigger.database;
      const TriggerText& text = fired.emplace_back(Fired{table, trigger.event, text_of(db, trigger)}).text;
      if ((found.deletes_from = deleted_table(text, guarded))) return found;
      databases.insert(trigger.database);
      databases.insert(text.databases.begin(), text.databases.end());
      for (const auto& [host, other] : triggers) {
        if (text.words.mention(host) && (other.database == trigger.database || text.words.mention(other.database)))
          pending.emplace_back(QualifiedName{other.database, host}, "");  // By any event.
      }
    }
  }
  if (fired.empty()) return found;
  // These can hold nothing of users', and the first takes no grant.
  std::erase_if(databases,
                [](const std::string& name) { return is_among(name, "information_schema performance_schema"); });
  const auto is_other = [&](const std::string& name) { return !same_name(name, server.database); };
  if (extent == TriggersOf::database && std::ranges::any_of(databases, is_other))
    return read_triggers(db, server, references, TriggersOf::server);
  // Only this grant shows every trigger, view and key of a database.
  for (const std::string& name : databases) {
    if (ebbkeep::mysql::lacks_privilege(db, "TRIGGER", ebbkeep::mysql::GrantedOn::all_tables, name))
      found.hidden_in = name;
  }
  found.attaches_to = attached_table(server, references, fired);
  found.opaque = uses_view_or_routine(db, fired, extent);
  return found;
}

std::int64_t session_counters(Connection& db, std::string_view which) {
  std::int64_t sum = 0;
  for (const Row& row : db.rows("SHOW SESSION STATUS " + std::string(which))) sum += row["Value"].integer();
  return sum;
}

}  // namespace ebbkeep::retention::mysql
