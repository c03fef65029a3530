// The server counts the rows that a session deletes, triggers included, but does not say from which tables. So when
// there are more than ebbkeep's own, the triggers' text has to show that they can reach no declared table.
#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/retention/removal.h"

namespace ebbkeep::retention::mysql {
namespace {

struct Trigger {
  std::string name;
  std::optional<std::string> body;  ///< Empty when it is hidden from the role.
};

/// Whether the text holds the name as a whole word. Both are in lower case.
bool mentions(const std::string& text, const std::string& name) {
  const auto in_word = [&](std::size_t at) {
    return at < text.size() && (is_letter(text[at]) || is_digit(text[at]) || text[at] == '_');
  };
  for (std::size_t at = text.find(name); at != std::string::npos; at = text.find(name, at + 1)) {
    if (!in_word(at - 1) && !in_word(at + name.size())) return true;
  }
  return false;
}

class MysqlAudit final : public DeleteAudit {
 public:
  explicit MysqlAudit(const Scope& scope) : db_(scope.session.db), before_(status("Handler_delete")) {
    if (scope.table.relation.has_children || !scope.terms.expiry.delete_with.empty()) statements_before_ = statements();
  }

  void confirm(Removal& removal, RunChanges& /*changes*/) override {
    const Scope& scope = removal.scope();
    const std::int64_t extra = status("Handler_delete") - before_ - removal.own_deletes.rows;
    // A partitioned table's rows can be counted twice, so there the number of statements has its say too.
    if (extra <= 0 || (statements_before_ && statements() - *statements_before_ <= removal.own_deletes.statements))
      return;
    const References& references = removal.references();
    std::set<QualifiedName> guarded = references.cascade_to_declared;
    guarded.erase(scope.table.relation.name);  // A trigger cannot change the table whose statement set it off.
    const bool archives = scope.terms.expiry.archive_to.has_value();
    if (guarded.empty() && !archives) return;

    std::deque<std::string> tables{scope.table.relation.name.name};
    for (const References::Link& link : references.links) {
      if (link.listed || link.unlinked) tables.push_back(link.key.child.name);
    }
    std::vector<std::string> names;
    const std::optional<std::string> doubt = follow_triggers(tables, guarded, names);
    if (!doubt && !archives) return;
    throw Blocked(
        {fmt::format("deleting its rows also removed {} through {}, {}, so the batch was rolled back",
                     counted(extra, "other row"), names.empty() ? "a trigger" : "the trigger " + join(names, " or "),
                     doubt.value_or("and they would not be archived")),
         readable_ ? "take that out of the trigger, or leave the other table to its own retention or to delete_with"
                   : fmt::format("if it touches no declared table: GRANT TRIGGER ON {}.* TO {}",
                                 db_.quote(scope.server.database), scope.server.user)});
  }

 private:
  [[nodiscard]] std::int64_t status(std::string_view pattern) const {
    std::int64_t sum = 0;
    for (const Row& row : db_.rows(fmt::format("SHOW SESSION STATUS LIKE '{}'", pattern)))
      sum += row["Value"].integer();
    return sum;
  }

  [[nodiscard]] std::int64_t statements() const { return status("Com_delete%") + status("Com_replace%"); }

  /// Why the triggers of these tables, or of those that they name in turn, might reach a guarded table.
  std::optional<std::string> follow_triggers(std::deque<std::string> tables, const std::set<QualifiedName>& guarded,
                                             std::vector<std::string>& names) {
    std::multimap<std::string, Trigger> triggers;
    for (const Row& row : db_.rows("SELECT EVENT_OBJECT_TABLE AS host, TRIGGER_NAME AS name, ACTION_STATEMENT AS body "
                                   "FROM information_schema.TRIGGERS "
                                   "WHERE TRIGGER_SCHEMA = DATABASE() ORDER BY EVENT_MANIPULATION <> 'DELETE'")) {
      triggers.emplace(row["host"].text(), Trigger{row["name"].text(), row["body"].maybe_text()});
    }
    const std::vector<Row> opaque = db_.rows(
        "SELECT TABLE_NAME FROM information_schema.VIEWS WHERE TABLE_SCHEMA = DATABASE() "
        "UNION ALL SELECT ROUTINE_NAME FROM information_schema.ROUTINES UNION ALL SELECT 'call'");
    std::set<std::string> seen(tables.begin(), tables.end());
    for (; !tables.empty(); tables.pop_front()) {
      for (auto [at, end] = triggers.equal_range(tables.front()); at != end; ++at) {
        names.push_back(at->second.name);
        readable_ = at->second.body.has_value();
        if (!readable_) return "which ebbkeep may not read";
        const std::string body = lower_case(*at->second.body);
        for (const QualifiedName& table : guarded) {
          if (mentions(body, lower_case(table.name)))
            return fmt::format("which names {}, whose rows a declaration may keep", to_string(table));
        }
        for (const Row& row : opaque) {
          if (mentions(body, lower_case(row[0].text()))) return "which goes through a view or a routine";
        }
        for (const auto& [host, trigger] : triggers) {
          if (mentions(body, lower_case(host)) && seen.insert(host).second) tables.push_back(host);
        }
      }
    }
    return names.empty() ? std::optional<std::string>("which ebbkeep may not read") : std::nullopt;
  }

  Connection& db_;
  std::int64_t before_;
  std::optional<std::int64_t> statements_before_;
  bool readable_ = false;
};

}  // namespace

std::unique_ptr<DeleteAudit> begin_audit(const Scope& scope) {
  return std::make_unique<MysqlAudit>(scope);
}

}  // namespace ebbkeep::retention::mysql
