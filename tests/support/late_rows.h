#pragma once

#include <string>

#include "tests/support/site.h"

namespace ebbkeep::test {

/// The table that most late-write tests use: `readings (device, at, value, note)`, keyed by device and time. It has
/// daily chunks and a compression policy where the backend can. `more` is added to its declaration.
void declare_readings(Site& site, const std::string& more = "");
/// The same table, holding `devices` times `rows_each` rows of the value 0 on each of `days` days from 2024-01-01,
/// a second apart from midnight UTC on, and compressed where the backend can.
void fill_readings(Site& site, int days, int devices, int rows_each);

/// `{"device":1,"at":"2024-01-01T00:00:05Z",<rest>}`, so many seconds after 2024-01-01 began.
std::string reading(int device, int second, const std::string& rest);

/// The name of ebbkeep's own queue.
std::string queue_table(const Site& site);
/// Queues rows as an application would, with a `targetdate` that says nothing.
void enqueue(Site& site, const std::vector<std::string>& rows, const std::string& table = "readings");

/// Chunks older than the policy's cutoff that are uncompressed, partial, or hold dead space. 0 without compression.
std::int64_t untidy_chunks(Site& site, const std::string& table = "readings");

}  // namespace ebbkeep::test
