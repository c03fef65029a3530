#include "drivers/partition/postgres/leftovers.h"

#include <algorithm>

#include "drivers/catalog/postgres/dumps.h"
#include "drivers/partition/postgres/locks.h"

namespace ebbkeep::partition {
namespace {

constexpr std::string_view comment_start = "ebbkeep's unfinished copy of the catch-all partition of ";

}  // namespace

std::string copy_comment(const QualifiedName& table) {
  return std::string(comment_start) + quote_name(Dialect::postgres, table);
}

std::vector<Leftover> find_leftovers(Session& session, const Relation* table) {
  const Parameters parameters =
      table == nullptr ? Parameters{Value{}, comment_start} : Parameters{table->oid, copy_comment(table->name)};
  std::vector<Leftover> leftovers;
  for (const Row& row : session.db.rows(sql_file("partition/postgres/leftovers.sql"), parameters)) {
    leftovers.push_back({row["name"].text(), row["description"].text(), row["removal"].text()});
  }
  return leftovers;
}

void remove_leftovers(Session& session, const Relation& table) {
  for (const Leftover& leftover : find_leftovers(session, &table)) {
    int attempt = 0;
    with_retry(session, [&] {
      Transaction transaction(session.db);
      // Under this lock no other process can attach the copy, which may have happened until now.
      lock_definition(session, session.db.quote(table.name));
      if (std::ranges::count(find_leftovers(session, &table), leftover.removal, &Leftover::removal) == 0) return;
      lock_definition(session, leftover.table);
      lock_out_application(session, {leftover.removal}, attempt++);
      postgres::yield_to_dumps(session.db);
      transaction.commit();
    });
  }
}

}  // namespace ebbkeep::partition
