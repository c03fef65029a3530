#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "drivers/queue/queued_table.h"

// SQL that reads queued rows inside the server. Only their ids come to the client.
namespace ebbkeep::postgres {

using Ids = std::span<const std::int64_t>;

/// The most ids that one statement names or returns.
inline constexpr std::size_t most_ids = 20'000;

/// Inside a transaction: the settings under which queued rows are read and written.
void use_drain_settings(Session& session);

/// Inside a transaction: runs the query that `sql` makes for rows that are all readable, and if one is not, the slower
/// one that it makes when told to be careful.
std::vector<Row> read_queued(Session& session, const std::function<std::string(bool careful)>& sql);

/// SQL for a queued row's `data` as jsonb.
std::string_view data_sql(bool careful);
/// A FROM item `q (id, data)` for those of the rows that are still pending, in id order.
std::string source_sql(const QueuedTable& queued, std::string_view ids, bool careful = false);
/// The `ids` of source_sql.
std::string ids_sql(Ids ids);
std::vector<std::int64_t> parse_ids(std::string_view array);

/// SQL for the table as the SQL functions take it.
std::string target_sql(const Connection& db, const QueuedTable& queued);

struct ColumnSql {
  std::string value;   ///< The column's value in q.data.
  std::string equals;  ///< Its type's equality operator.
};

std::vector<ColumnSql> columns_sql(Connection& db, const QueuedTable& queued, const std::vector<std::string>& columns,
                                   bool careful);

}  // namespace ebbkeep::postgres
