#pragma once

#include "core/archive/row_ranges.h"
#include "drivers/archive/manifest.h"
#include "drivers/archive/store.h"
#include "drivers/db/session.h"

// How each row comes to be in the table or in exactly one published file:
//
// 1. `stage` records a file in `ebbkeep.staged_files`, and stores it where no reader looks.
// 2. Each transaction that removes some of its rows calls `record_removal`.
// 3. `publish` seals the record, so that no more can be removed, and publishes just the rows that were.
//
// After a kill at any point, `publish_abandoned` takes the third step.
//
// A dump or a snapshot of the database carries the record along, while the original may go on removing rows. So a
// record that was made at another address leaves the staged file alone, and publishes its rows as the file's stand-in.
namespace ebbkeep::archive {

/// Outside a transaction, so that no lock is held during the upload. The same goes for publishing.
void stage(Session& session, Store& store, const QualifiedName& table, const Manifest& manifest, File& content);

/// Inside the transaction that removes the rows. These two throw when the file has been sealed.
RowRanges removed_rows(Session& session, const FileName& name);
void record_removal(Session& session, const FileName& name, const RowRanges& rows);

/// Does nothing for a file that is already published. A file that lost no row is deleted.
void publish(Session& session, Store& store, const FileName& name);

/// Removes the uploads that completed after they had been given up, and their marks a day later.
void remove_void_files(Store& store);

/// Lets the next run publish the file, though this connection lives on.
void abandon(Session& session, const FileName& name);

/// Publishes the table's files that no living run works on. Returns false when one does.
bool publish_abandoned(Session& session, const QualifiedName& table);

/// A file on its way to being published.
struct StagedFile {
  QualifiedName table;
  std::string declared_name;
  Location location;
  FileName name;
  std::int64_t removed_rows = 0;  ///< That have left the table, and are in no published file yet.
  Value connection_id;            ///< Of the run that worked on it last, unless that has given it up.
  bool connected = false;         ///< This server has that connection.
  bool own = false;               ///< It is the session's own.
  bool in_use = false;            ///< The run may be alive, and is not silent.
  bool silent = false;            ///< The run has removed no row for a long time.
};

/// The files that no run is likely to publish: their run has ended, and their table has lost its file archive or has
/// not been purged since. Call it only where ebbkeep's tables have the current format.
std::vector<StagedFile> stranded_files(Session& session);

/// Publishes those, whatever is declared now. Returns a message for each that it could not publish.
std::vector<std::string> publish_stranded(Session& session);

}  // namespace ebbkeep::archive
