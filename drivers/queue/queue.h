#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// Makes the configured queue usable by the SQL functions. The last thing that prepare_schema does, on every call.
void prepare_queue(Session& session);

/// Where rows are queued.
struct Queue {
  QualifiedName name;
  /// Quoted. ebbkeep's own queue stands in for a configured one that cannot be used. Empty when neither exists.
  std::string table;
  std::optional<Problem> problem;  ///< Why the configured queue cannot be used.
  /// Quoted: where a migration of the application may move the table.
  std::optional<std::string> successor;
  /// Quoted: a queue that the application used earlier, and that still exists beside this one.
  std::optional<std::string> predecessor;
  /// The application's own, whose rows are written as Pramnos's drain writes them unless they carry `typed_note`.
  bool of_application = false;
};

Queue find_queue(Session& session);

/// The queue's columns other than `id` and `data`.
inline constexpr std::string_view queue_columns = "tablename, targetdate, status, createdat, processedat, errormessage";

/// The key that marks a row which ebbkeep put in an application's queue. The SQL functions know it too.
inline constexpr std::string_view typed_note = "ebbkeep: typed";

struct QueueCounts {
  std::string table;  ///< As the queue names it, declared or not.
  std::int64_t pending = 0;
  std::int64_t failed = 0;
  std::optional<Instant> oldest;  ///< When the oldest pending row was queued.
};

enum class Counted { pending, pending_and_failed };

/// One entry for each table with such rows in the queue; none when there is no queue. Changes nothing.
std::vector<QueueCounts> count_queue(Session& session, Counted wanted = Counted::pending_and_failed);

/// Put before a failed row's error once a later write of its key has been written. The SQL functions know its first
/// word.
inline constexpr std::string_view superseded_note = "superseded by a later write of its key; it had failed with: ";

/// SQL that is true for the failed rows without that note.
inline constexpr std::string_view retriable_sql = "status = 2 AND coalesce(errormessage, '') NOT LIKE 'superseded %'";

/// The first ids that meet a condition: as many as make a few megabytes of rows.
std::vector<std::int64_t> page_of_queue(Session& session, const std::string& queue, const std::string& condition);

struct FailedRow {
  std::int64_t id = 0;
  std::string table;
  std::string data;  ///< As stored, which on MySQL need not be JSON.
  std::string error;
  bool superseded = false;
};

enum class Listing {
  all,
  superseded,
  discard,  ///< All, and each page is removed once `show` has returned.
};

/// Shows the failed rows of one table or of all, in id order, a bounded page at a time.
void list_failed(Session& session, const std::optional<std::string>& table, Listing listing,
                 const std::function<void(const std::vector<FailedRow>&)>& show);

/// Makes a table's failed rows pending again, except the superseded ones. Returns how many.
std::int64_t retry_failed(Session& session, const std::string& table);

}  // namespace ebbkeep
