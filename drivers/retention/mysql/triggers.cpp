#include "drivers/retention/mysql/triggers.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "core/purge/trigger_text.h"
#include "core/text/ascii.h"
#include "drivers/catalog/mysql/grants.h"

namespace ebbkeep::retention::mysql {
namespace {

using Trigger = ForeignKeys::Trigger;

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

bool uses_view_or_routine(Connection& db, const std::vector<TriggerText>& texts, TriggersOf extent) {
  const std::vector<Row> views =
      db.rows(fmt::format("SELECT TABLE_NAME FROM information_schema.VIEWS WHERE TABLE_SCHEMA {}",
                          extent == TriggersOf::server ? "NOT IN ('mysql', 'sys')" : "= DATABASE()"));
  const std::vector<Row> routines =
      db.rows("SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA <> 'sys'");
  const auto is_stored = [&](const std::string& word) {
    return std::ranges::any_of(routines, [&](const Row& row) { return lower_case(row[0].text()) == word; }) ||
           names_stored_function(db, word);
  };
  return std::ranges::any_of(texts, [&](const TriggerText& text) {
    return text.calls_routine || std::ranges::any_of(text.functions, is_stored) ||
           std::ranges::any_of(views, [&](const Row& row) { return text.words.mention(row[0].text()); });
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

/// `inserting_into` has, for each text, the table whose INSERT sets it off, if it is that kind of trigger.
std::optional<QualifiedName> attached_table(const References& references, const std::vector<TriggerText>& texts,
                                            const std::vector<std::string>& inserting_into) {
  const auto is_inserted = [&](const std::string& table) {
    return std::ranges::count(references.archives, table, &QualifiedName::name) > 0 ||
           std::ranges::any_of(texts, [&](const TriggerText& text) { return text.inserted.mention(table); });
  };
  const auto any_says = [&](Words TriggerText::*words, const std::string& name) {
    for (std::size_t i = 0; i < texts.size(); ++i) {
      if ((texts[i].*words).mention(name) && (inserting_into[i].empty() || is_inserted(inserting_into[i]))) return true;
    }
    return false;
  };
  for (const References::Link* link : references.exposed_links()) {
    const auto may_change = [&](const std::string& name) {
      const Column* const column = references.nodes[link->child].relation.column(name, Dialect::mysql);
      return column == nullptr || column->generated || any_says(&TriggerText::assigned, name);
    };
    const QualifiedName& child = link->key.child;
    if (any_says(&TriggerText::inserted, child.name) ||
        (any_says(&TriggerText::updated, child.name) && std::ranges::any_of(link->key.child_columns, may_change)))
      return child;
  }
  return std::nullopt;
}

/// Each table with the event that reaches it.
std::deque<std::pair<std::string, std::string>> changed_tables(const References& references) {
  std::deque<std::pair<std::string, std::string>> tables{{references.nodes[0].relation.name.name, "DELETE"}};
  for (const References::Link& link : references.links) {
    if (link.listed || link.unlinked) tables.emplace_back(link.key.child.name, link.listed ? "DELETE" : "UPDATE");
  }
  for (const QualifiedName& archive : references.archives) tables.emplace_back(archive.name, "INSERT");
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
  std::vector<TriggerText> texts;
  std::vector<std::string> inserting_into;
  std::set<std::string> databases;
  std::set<std::string> named;
  for (auto pending = changed_tables(references); !pending.empty(); pending.pop_front()) {
    const auto [table, event] = pending.front();
    for (auto [at, end] = triggers.equal_range(table); at != end; ++at) {
      const Trigger& trigger = at->second;
      if (!event.empty() && trigger.event != event) continue;
      found.names.push_back(trigger.name);
      if (trigger.hidden) found.hidden_in = trigger.database;
      const TriggerText& text = texts.emplace_back(text_of(db, trigger));
      if ((found.deletes_from = deleted_table(text, guarded))) return found;
      inserting_into.push_back(trigger.event == "INSERT" ? table : "");
      databases.insert(trigger.database);
      databases.insert(text.databases.begin(), text.databases.end());
      for (const auto& [host, other] : triggers) {
        if (text.words.mention(host) && named.insert(host).second) pending.emplace_back(host, "");  // By any event.
      }
    }
  }
  if (texts.empty()) return found;
  const auto is_other = [&](const std::string& name) { return lower_case(name) != lower_case(server.database); };
  if (extent == TriggersOf::database && std::ranges::any_of(databases, is_other))
    return read_triggers(db, server, references, TriggersOf::server);
  // Only this grant shows every trigger, view and key of a database.
  for (const std::string& name : databases) {
    if (ebbkeep::mysql::lacks_privilege(db, "TRIGGER", ebbkeep::mysql::GrantedOn::all_tables, name))
      found.hidden_in = name;
  }
  found.attaches_to = attached_table(references, texts, inserting_into);
  found.opaque = uses_view_or_routine(db, texts, extent);
  return found;
}

std::int64_t session_counters(Connection& db, std::string_view which) {
  std::int64_t sum = 0;
  for (const Row& row : db.rows("SHOW SESSION STATUS " + std::string(which))) sum += row["Value"].integer();
  return sum;
}

}  // namespace ebbkeep::retention::mysql
