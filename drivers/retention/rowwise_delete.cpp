#include "drivers/retention/rowwise_delete.h"

#include <algorithm>

#include <fmt/core.h>

#include "drivers/retention/remove.h"

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

/// Enough lock timeouts to corner one row in the largest window.
constexpr int most_waits = 16;
/// With this many refusals and nothing deleted, the fault is not that of single rows.
constexpr std::int64_t most_refusals = 100;

bool forbidden_by_key(const DatabaseError& error) {
  const std::string& code = error.code();
  return code == "23503" || code == "23001" || code == "1451" || code == "1217";
}

/// A window of just these rows. Where the key has an index, the old range would only tempt the server to scan it.
Window listing(const Scope& scope, const Window& window, const std::vector<Tuple>& rows) {
  const Index* index = identifying_index(scope.table.relation);
  const std::string among = scope.row_key().among(rows);
  if (scope.part.heap) return {.where = among};
  if (scope.session.postgres() || index == nullptr)
    return {.where = all_of({window.where, among}), .index = window.index};
  return {.where = among, .index = index->name};
}

}  // namespace

struct RowwiseDelete::Attempt {
  std::vector<Tuple> rows;  ///< To delete.
  std::vector<Window> halves;
  std::int64_t count = 0;  ///< Of those rows, which may share a key.
  std::int64_t pinned = 0;
  std::int64_t locked = 0;
  std::int64_t deleted = 0;
};

RowwiseDelete::RowwiseDelete(Session& session, const Server& server, const Table& table, Gate& gate,
                             SchemaGuard& schema_guard)
    : session_(session),
      server_(server),
      table_(table),
      gate_(gate),
      schema_guard_(schema_guard),
      references_(schema_guard.references()) {}

void RowwiseDelete::delete_window(const Part& part, const Window& window, std::int64_t limit, RowwiseResult& result) {
  // MariaDB would turn a long list of keys into a join, which scans.
  if (server_.mariadb) session_.db.run("SET SESSION in_predicate_conversion_threshold = 0");
  waits_left_ = most_waits;
  settle(part, window, limit, result);
}

void RowwiseDelete::settle(const Part& part, const Window& window, std::int64_t limit, RowwiseResult& result) {
  Attempt found;
  bool done = false;
  try {
    done = attempt(part, window, limit, found);
  } catch (const DatabaseError& error) {
    const bool busy = met_lock(error);
    if (found.rows.empty() || schema_guard_.stale() || (!busy && error.fault() != Fault::bad_row)) throw;
    if (busy && --waits_left_ < 0 && result.deleted == 0) throw;
    if (busy && (found.halves.empty() || waits_left_ < 0)) {
      found.halves.clear();
      result.locked += found.count;
    } else if (found.halves.empty() && forbidden_by_key(error)) {
      result.pinned += found.count;
    } else if (found.halves.empty()) {
      if (result.refused == 0) result.refusal = error.what();
      result.refused += found.count;
      if (result.refused >= most_refusals && result.deleted == 0) throw;
    }
  }
  result.pinned += found.pinned;
  result.locked += found.locked;
  if (done) {
    result.deleted += found.deleted;
    return;
  }
  for (const Window& half : found.halves) settle(part, half, limit, result);
}

/// False when there are too many rows for one DELETE.
bool RowwiseDelete::attempt(const Part& part, const Window& window, std::int64_t limit, Attempt& found) {
  Transaction transaction(session_.db);
  const Permit permit = require_permit(session_, gate_, transaction);
  if (!lock_if_uncompressed(session_, table_, part))
    throw DatabaseError(Fault::conflict, "", "it was compressed meanwhile");
  const ExpirySql terms = expiry_sql(session_, table_, permit);
  const Scope scope{session_, table_, part, terms};
  choose(scope, transaction, window, found);
  if (found.rows.empty()) return true;
  if (found.count > limit && !found.halves.empty()) return false;

  const bool self = references_.any(&Link::self);
  const Window chosen = listing(scope, window, found.rows);
  const std::int64_t deleted = remove_rows(scope, permit, chosen, self);
  // A trigger can quietly keep a row. MySQL's cannot, but there a cascade can take one of these rows first.
  const std::int64_t gone = session_.postgres() || !self ? deleted : std::max(deleted, found.count);
  schema_guard_.confirm(session_, permit);
  transaction.commit();
  found.deleted = gone;
  found.pinned += std::max<std::int64_t>(found.count - gone, 0);
  return true;
}

/// Locks the window's expired rows that are neither pinned nor locked by others, and counts the rest.
void RowwiseDelete::choose(const Scope& scope, Transaction& transaction, const Window& window, Attempt& found) {
  const ExpiredIn expired_in = [&](const std::shared_ptr<const Table>& keeper) -> std::optional<std::string> {
    const auto opened = gates_.try_emplace(keeper, *keeper, server_.now).first->second.open(session_, transaction);
    const auto* permit = std::get_if<Permit>(&opened);
    return permit != nullptr && !permit->expiry().archive_to ? std::optional(permit->expired()) : std::nullopt;
  };
  const Key key = scope.row_key();
  const auto rows_in = [&](const Window& range, const std::string& pins) {
    return scope.rows(all_of({range.with(scope.terms.expired), pins.empty() ? "" : "(" + pins + ") IS NOT TRUE"}),
                      range.index);
  };
  const auto count = [&](const std::string& rows) {
    return session_.db.value("SELECT count(*) FROM " + rows).integer();
  };
  const auto note = [&](std::vector<Tuple> rows) {
    found.count = std::ssize(rows);
    // Newer rows come first, since they are the ones that refer to others.
    std::ranges::reverse(rows);
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
    found.rows = std::move(rows);
    found.halves.clear();
    if (found.rows.size() < 2) return;
    const auto middle = found.rows.begin() + std::ssize(found.rows) / 2;
    found.halves = {listing(scope, window, {found.rows.begin(), middle}),
                    listing(scope, window, {middle, found.rows.end()})};
  };

  // A first look without locks, so that rows which stay pinned are not locked again by every run.
  const std::string pins = find_pinned(scope, references_, rows_in(window, ""), expired_in, Check::glance);
  const std::int64_t expired = count(rows_in(window, ""));
  const std::int64_t free = pins.empty() ? expired : count(rows_in(window, pins));
  // TimescaleDB cannot lock compressed rows.
  const bool lockable = may_lock_rows(session_, table_.relation.rights) &&
                        (scope.part.heap || !has_chunks(table_) || !table_.relation.hypertable.value().layout);
  note(key.fetch(session_.db, rows_in(window, pins) + (lockable ? " FOR UPDATE SKIP LOCKED" : "")));
  found.pinned = std::max<std::int64_t>(expired - free, 0);
  found.locked = std::max<std::int64_t>(free - found.count, 0);

  if (found.rows.empty() || !(references_.any(&Link::guards) || (found.locked > 0 && references_.any(&Link::self))))
    return;
  const Window held = listing(scope, window, found.rows);
  const std::string firm_pins = find_pinned(scope, references_, rows_in(held, ""), expired_in, Check::binding);
  if (firm_pins.empty()) return;
  found.pinned += found.count;
  note(key.fetch(session_.db, rows_in(held, firm_pins)));
  found.pinned -= found.count;
}

bool lock_if_uncompressed(Session& session, const Table& table, const Part& part) {
  if (!part.heap || !has_chunks(table) || !table.relation.hypertable.value().layout) return true;
  Connection& db = session.db;
  return !db.value(
                fmt::format("LOCK TABLE {} IN ROW EXCLUSIVE MODE; SELECT _timescaledb_functions.chunk_status({}) & 1",
                            db.quote(part.name), part.oid))
              .flag();
}

}  // namespace ebbkeep::retention
