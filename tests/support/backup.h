#pragma once

#include <string>
#include <vector>

#include "tests/support/site.h"

namespace ebbkeep::test {

/// Runs pg_dump or mysqldump on a site as a role. The dump is SQL, in `out`.
Outcome dump(const Site& site, const std::string& role, const std::vector<std::string>& options = {});

/// Loads such a dump into an empty site, as its server's superuser. Throws at the first error.
void restore(Site& site, const std::string& dump);

/// The site's URL for another role, or for the superuser when `role` is empty.
std::string url_as(const Site& site, const std::string& role);

}  // namespace ebbkeep::test
