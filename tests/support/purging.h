#pragma once

#include <functional>
#include <string>

#include "tests/support/aging.h"

// What the tests of `purge` share.
namespace ebbkeep::test {

/// Runs the check on a new site of each wire protocol.
void on_both_engines(const std::function<void(Site&)>& check);

/// For a column list: a column, by default `up`, with a foreign key to the parent's `id`.
std::string up(const std::string& parent, const std::string& rule = "NO ACTION", const std::string& column = "up");

/// The `id`s of `from_where` in order, with spaces between them.
std::string ids(Site& site, const std::string& from_where);

/// Creates a trigger called `name` that runs one statement after each row of `table` is deleted.
void after_delete(Site& site, const std::string& name, const std::string& table, const std::string& statement);

/// One of the MySQL server's collations in which trailing spaces count.
std::string no_pad_collation(Site& site);

/// Whether a statement in the site's database is waiting for a lock. PostgreSQL only.
bool someone_waits(Site& site);

/// What a purge that must fail printed. It throws if the purge succeeds.
std::string refusal(const Site& site, const std::string& table = "t");

}  // namespace ebbkeep::test
