#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/archive/csv.h"
#include "core/model/catalog.h"
#include "drivers/archive/manifest.h"
#include "drivers/db/session.h"

// How many of each file's rows `restore` has put into a table. A table's name says little, since tables get renamed and
// created anew, so each record holds a sample of the last row restored, which the table must still have. It must also
// have as many rows of the file's day as were restored.
namespace ebbkeep::archive {

/// What a table holds of one file.
struct FileProgress {
  std::int64_t rows = 0;
  std::optional<std::string> doubt;  ///< Why the file can be neither loaded nor taken as loaded, with the remedy.
};

/// For each of the files of `source`, in their order. What the table has lost altogether is forgotten, so that it is
/// loaded again. Throws when it cannot tell whether the table is the one that the rows went into.
std::vector<FileProgress> read_progress(Session& session, const Server& server, const Relation& table,
                                        const TableDeclaration& source, const std::vector<Manifest>& files);

/// What finds a file's row in the table again: its time and its first integer, as a list of names and values.
std::vector<std::string> sample_of(const Relation& table, const Manifest& file, Record row);

/// Inside the transaction that loads the file's rows from `from` up to `to`, of which `sample` is the last. Throws
/// unless exactly the rows before them have been restored.
void record_progress(Session& session, Transaction& transaction, const Relation& table, const FileName& file,
                     std::int64_t from, std::int64_t to, const std::vector<std::string>& sample);

}  // namespace ebbkeep::archive
