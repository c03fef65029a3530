#include "drivers/retention/rowwise_delete.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <vector>

#include <fmt/core.h>

#include "core/text/append.h"
#include "drivers/retention/pins.h"
#include "drivers/retention/reach_delete.h"
#include "drivers/retention/reach_trim.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

/// Enough lock timeouts to corner one row in the largest window.
constexpr int most_waits = 16;
/// A lock that is refused at once costs a rollback but no wait, so many more of those are allowed.
constexpr Duration brief = std::chrono::milliseconds{100};
constexpr int most_brief_refusals = 400;
/// With this many refusals and nothing deleted, the fault is not that of single rows.
constexpr std::int64_t most_refusals = 100;

bool forbidden_by_key(const DatabaseError& error) {
  const std::string& code = error.code();
  return code == key_violation || code == "23001" || code == "1451" || code == "1217";
}

/// One transaction's work on one window.
class Attempt {
 public:
  Attempt(const Window& window, std::int64_t limit) : window_(window), limit_(limit) {}

  std::vector<Window> halves;  ///< Of the chosen rows, to try if this attempt removes nothing.
  std::int64_t count = 0;      ///< Of the chosen rows, which may share a key.
  std::int64_t pinned = 0;
  std::int64_t locked = 0;
  std::set<Pin> pins;
  bool heavy = false;
  bool trimmed = false;

  std::optional<RunChanges> run(Removal& removal) {
    const Scope& scope = removal.scope();
    const References& references = removal.references();
    const std::int64_t budget = most_reached_rows(scope.table);
    const std::string candidates = rows_in(scope, window_);
    // The search for pins has no bound of its own.
    heavy = too_many_bytes(scope, candidates) ||
            (references.any(&Link::pins) && !find_reach(scope, references, 0, candidates, budget));
    if (heavy) choose(scope, scope.row_key().fetch(scope.session.db, candidates));
    if (heavy && !halves.empty()) return std::nullopt;

    lock_free_rows(removal);
    if (count == 0 || (count > limit_ && !halves.empty())) return std::nullopt;
    const bool trims = halves.empty() && may_trim(scope, references);
    if (!(heavy && trims)) drop_newly_pinned(removal);
    if (count == 0) return std::nullopt;
    judge(scope);

    const std::optional<Reach> reach = chosen_reach(removal, budget);
    if (reach && heavy && trims) drop_newly_pinned(removal);
    heavy = !reach;
    if (heavy && !halves.empty()) return std::nullopt;
    return reach ? delete_with(removal, *reach) : delete_heavy_row(removal, trims);
  }

 private:
  [[nodiscard]] std::optional<Reach> chosen_reach(const Removal& removal, std::int64_t budget) const {
    const Scope& scope = removal.scope();
    return find_reach(scope, removal.references(), 0, chosen_rows(scope) + dialect_of(scope.session).rows.latest(),
                      budget);
  }

  std::optional<RunChanges> delete_with(Removal& removal, const Reach& reach) {
    if (count == 0) return std::nullopt;
    const Scope& scope = removal.scope();
    // Such dependents may have come between the search for pins and their count.
    if (std::ranges::any_of(reach, [](const Reached& step) { return step.link->open_ended() && step.link->guards; }) &&
        !find_pins(removal, chosen_rows(scope), Check::binding).empty())
      throw DatabaseError(Fault::conflict, "", "a row became pinned while it was being locked");
    const Index* const index = identifying_index(scope.table.relation);
    // An update gives a row a new address.
    if (scope.part.heap && index != nullptr && removal.references().updates_parents()) {
      const Key key(scope.session.db.dialect(), scope.table.relation, index->columns);
      chosen_ = {.where = key.among(key.fetch(scope.session.db, chosen_rows(scope)))};
    }
    return delete_with_reach(removal, reach, chosen_.where, [&] { return delete_chosen(removal); });
  }

  /// The one chosen row has more dependents than a transaction should take.
  std::optional<RunChanges> delete_heavy_row(Removal& removal, bool trims) {
    const Scope& scope = removal.scope();
    const References& references = removal.references();
    RunChanges ahead;
    if (trims && may_stay(scope, references, chosen_rows(scope))) {
      ahead = trim_whole_reach(removal, chosen_rows(scope));
    } else if (std::optional<RunChanges> piece = trims ? trim_reach(removal, 0, chosen_rows(scope)) : std::nullopt) {
      trimmed = true;
      return piece;
    }
    drop_newly_pinned(removal);
    std::optional<RunChanges> changes = delete_with(removal, chosen_reach(removal, INT64_MAX - 1).value());
    // If the row stays after all, the rollback brings its dependents back.
    if (!changes || changes->deleted_rows == 0) return std::nullopt;
    changes->add(ahead);
    return changes;
  }

  static std::string rows_in(const Scope& scope, const Window& window, const std::string& pinned_sql = "") {
    return scope.rows(
        all_of({window.with(scope.terms.expired), pinned_sql.empty() ? "" : "(" + pinned_sql + ") IS NOT TRUE"}),
        window.index);
  }

  [[nodiscard]] std::string chosen_rows(const Scope& scope) const { return scope.rows(chosen_.where, chosen_.index); }

  /// A window of just these rows. Where the key has an index, the old range would only tempt the server to scan it.
  [[nodiscard]] Window listing(const Scope& scope, const std::vector<Tuple>& rows) const {
    const Index* index = identifying_index(scope.table.relation);
    const std::string among = scope.row_key().among(rows);
    if (scope.part.heap) return {.where = among};
    if (index == nullptr || has_chunks(scope.table))
      return {.where = all_of({window_.where, among}), .index = window_.index};
    return {.where = among, .index = index->name};
  }

  void choose(const Scope& scope, std::vector<Tuple> rows) {
    count = std::ssize(rows);
    // Newer rows come first, since they are the ones that refer to others.
    std::ranges::reverse(rows);
    // A key that was in both halves would keep them from getting smaller.
    std::set<Tuple> seen;
    std::vector<Tuple> keys;
    std::ranges::copy_if(rows, std::back_inserter(keys), [&](const Tuple& row) { return seen.insert(row).second; });
    chosen_ = listing(scope, keys);
    halves.clear();
    if (keys.size() < 2) return;
    const auto middle = keys.begin() + std::ssize(keys) / 2;
    halves = {listing(scope, {keys.begin(), middle}), listing(scope, {middle, keys.end()})};
  }

  std::string find_pins(Removal& removal, const std::string& rows, Check check) {
    Pinned found = find_pinned(removal.scope(), removal.references(), rows, removal.expired_in(), check);
    pins.merge(found.causes);
    return found.sql;
  }

  /// Locks the window's expired rows that are neither pinned nor locked by others, and counts the rest.
  void lock_free_rows(Removal& removal) {
    const Scope& scope = removal.scope();
    Connection& db = scope.session.db;
    const std::string lock = dialect_of(scope.session).rows.lock_free_rows(scope);
    // A first look without locks, so that rows which stay pinned are not locked again by every run.
    const std::string pinned_sql = find_pins(removal, rows_in(scope, window_), Check::glance);
    const Row all = db.row(fmt::format("SELECT count(*) AS expired, count(CASE WHEN {} THEN 1 END) AS pinned FROM {}",
                                       pinned_sql.empty() ? "false" : pinned_sql, rows_in(scope, window_)));
    std::vector<Tuple> free_rows;
    for (const Window& piece : window_.pieces())
      append(free_rows, scope.row_key().fetch(db, rows_in(scope, piece, pinned_sql) + lock));
    choose(scope, std::move(free_rows));
    pinned = all["pinned"].integer();
    locked = std::max<std::int64_t>(all["expired"].integer() - pinned - count, 0);
  }

  /// Locks what the chosen rows cascade to, and leaves out those that have become pinned since the first look.
  void drop_newly_pinned(Removal& removal) {
    const Scope& scope = removal.scope();
    const References& references = removal.references();
    if (!references.any(&Link::guards) && !(locked > 0 && references.any(&Link::self))) return;
    const std::string pinned_sql = find_pins(removal, chosen_rows(scope), Check::binding);
    if (pinned_sql.empty()) return;
    pinned += count;
    choose(scope, scope.row_key().fetch(scope.session.db, rows_in(scope, chosen_, pinned_sql)));
    pinned -= count;
  }

  /// The statement that locked the rows read the other tables as they were before it had the locks.
  void judge(const Scope& scope) const {
    if (!scope.terms.reads_other_rows()) return;
    const std::string kept = scope.rows(all_of({chosen_.where, scope.terms.expired + " IS NOT TRUE"}), chosen_.index);
    if (dialect_of(scope.session).rows.count_latest(scope.session, kept) > 0) {
      throw DatabaseError(Fault::conflict, "", "a row became kept while it was being locked");
    }
  }

  RunChanges delete_chosen(Removal& removal) {
    const Scope& scope = removal.scope();
    const References& references = removal.references();
    std::int64_t gone = removal.delete_rows(chosen_, true);
    // A trigger can quietly keep a row. Where keys are checked row by row, a cascade can also take one before the
    // DELETE gets to it.
    if (gone < count && references.any(&Link::self) && !scope.part.heap) {
      gone = count - scope.session.db.value("SELECT count(*) FROM " + chosen_rows(scope)).integer();
    }
    if (gone < count && !references.links.empty() && (references.has_dependents() || gone > 0)) {
      throw DatabaseError(Fault::bad_row, std::string(key_violation), "a row stayed that its dependents had gone with");
    }
    pinned += std::max<std::int64_t>(count - gone, 0);
    return {.deleted_rows = gone};
  }

  const Window& window_;
  std::int64_t limit_;
  Window chosen_;
};

class RowwiseDelete {
 public:
  RowwiseDelete(Session& session, Remover& remover, const Part& part, std::int64_t limit, RowwiseResult& result)
      : session_(session), remover_(remover), part_(part), limit_(limit), result_(result) {}

  void delete_window(const Window& window) {
    Attempt attempt(window, limit_);
    std::optional<RunChanges> changes;
    const auto started = std::chrono::steady_clock::now();
    try {
      changes = remover_.remove(session_, part_, Manner::rows, [&](Removal& removal) { return attempt.run(removal); });
    } catch (const DatabaseError& error) {
      if (attempt.count == 0 || remover_.stale() || (!met_lock(error) && error.fault() != Fault::bad_row)) throw;
      if (!(met_lock(error) ? take_lock_failure(attempt, std::chrono::steady_clock::now() - started < brief)
                            : take_refusal(attempt, error)))
        throw;
    }
    result_.pinned += attempt.pinned;
    result_.locked += attempt.locked;
    result_.pins.merge(attempt.pins);
    if (changes) {
      result_.changes.add(*changes);
      if (attempt.trimmed) ++result_.trims;
      return;
    }
    if (attempt.heavy && !attempt.halves.empty())
      result_.too_heavy = std::min(result_.too_heavy.value_or(INT64_MAX), attempt.count);
    for (const Window& half : attempt.halves) delete_window(half);
  }

 private:
  /// False when the whole window should fail, as does the next.
  bool take_lock_failure(Attempt& attempt, bool at_once) {
    const bool spent = at_once ? ++brief_refusals_ > most_brief_refusals : ++waits_ > most_waits;
    if (spent && result_.changes.deleted_rows == 0 && !at_once) return false;
    if (spent) attempt.halves.clear();
    if (attempt.halves.empty()) result_.locked += attempt.count;
    return true;
  }

  bool take_refusal(const Attempt& attempt, const DatabaseError& error) {
    if (!attempt.halves.empty()) return true;
    if (forbidden_by_key(error)) {
      result_.pinned += attempt.count;
      if (result_.pins.empty()) result_.pins.insert({.refusal = error.what()});
      return true;
    }
    if (result_.refused == 0) result_.refusal = error.what();
    result_.refused += attempt.count;
    return result_.refused < most_refusals || result_.changes.deleted_rows > 0;
  }

  Session& session_;
  Remover& remover_;
  const Part& part_;
  std::int64_t limit_;
  RowwiseResult& result_;
  int waits_ = 0;
  int brief_refusals_ = 0;
};

}  // namespace

std::optional<RunChanges> delete_all_locked(Removal& removal, const Window& window, std::int64_t limit) {
  Attempt attempt(window, limit);
  std::optional<RunChanges> changes = attempt.run(removal);
  return attempt.pinned + attempt.locked > 0 || attempt.trimmed ? std::nullopt : std::move(changes);
}

void delete_rowwise(Session& session, Remover& remover, const Part& part, const Window& window, std::int64_t limit,
                    RowwiseResult& result) {
  RowwiseDelete(session, remover, part, limit, result).delete_window(window);
}

}  // namespace ebbkeep::retention
