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
namespace ebbkeep::archive {

/// Outside a transaction, so that no lock is held during the upload. The same goes for publishing.
void stage(Session& session, Store& store, const QualifiedName& table, const Manifest& manifest, File& content);

/// Inside the transaction that removes the rows. These two throw when the file has been sealed.
RowRanges removed_rows(Session& session, const FileName& name);
void record_removal(Session& session, const FileName& name, const RowRanges& rows);

/// Does nothing for a file that is already published. A file that lost no row is deleted.
void publish(Session& session, Store& store, const FileName& name);

/// Lets the next run publish the file, though this connection lives on.
void abandon(Session& session, const FileName& name);

/// Publishes the table's files that no living run works on. Returns false when one does.
bool publish_abandoned(Session& session, const QualifiedName& table);

}  // namespace ebbkeep::archive
