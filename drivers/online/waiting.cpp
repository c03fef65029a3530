#include "drivers/online/waiting.h"

#include <limits>

#include <fmt/core.h>

#include "core/time/format.h"

namespace ebbkeep::online {
namespace {

Value ask(Connection& db, std::string_view file, const Parameters& parameters = {}) {
  const Transaction transaction(db);
  db.run("SET LOCAL search_path = pg_catalog, pg_temp");
  return db.value(sql_file(file), parameters);
}

std::string lock_holders(Connection& db, const QualifiedName& table) {
  const Value holders = ask(db, "online/lock_holders.sql", {db.quote(table)});
  return "the locks that it needs were never free at once" + (holders.null() ? "" : ": " + holders.text());
}

}  // namespace

void WaitLimit::check(const std::function<std::string()>& cause) const {
  if (!reached()) return;
  throw GaveUp(fmt::format("gave up after max_swap_wait ({}), because {}", format_duration(length_), cause()));
}

void WaitLimit::excluding(const std::function<void()>& pause) {
  const Clock::time_point began = Clock::now();
  pause();
  start_ += Clock::now() - began;
}

void retry_until_locked(Session& session, const QualifiedName& table, const WaitLimit& limit,
                        const std::function<void(int)>& transaction) {
  int attempt = 0;
  const auto try_once = [&] {
    try {
      transaction(attempt++);
    } catch (const DatabaseError& error) {
      if (error.fault() == Fault::lock_timeout) limit.check([&] { return lock_holders(session.db, table); });
      if (error.fault() == Fault::conflict) limit.check([&] { return error.what(); });
      throw;
    }
  };
  with_retry(session, try_once, std::numeric_limits<int>::max());
}

std::string oldest_snapshot(Connection& db) {
  return ask(db, "online/oldest_snapshot.sql").maybe_text().value_or("an old snapshot");
}

}  // namespace ebbkeep::online
