#pragma once

#include <vector>

#include "drivers/archive/dialect.h"

namespace ebbkeep::archive::mysql {

/// As ArchiveDialect::export_rows. Where an expression fails, MySQL goes on with NULL and a warning.
void export_rows(Connection& db, const std::vector<ArchivedColumn>& columns, const ExportQuery& query,
                 const RecordReader& reader);

}  // namespace ebbkeep::archive::mysql
