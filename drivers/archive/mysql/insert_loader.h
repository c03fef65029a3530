#pragma once

#include <memory>
#include <vector>

#include "drivers/archive/dialect.h"

namespace ebbkeep::archive::mysql {

/// Loads rows with INSERT. A value may be as large as the server's max_allowed_packet.
std::unique_ptr<Loader> insert_loader(const QualifiedName& table, std::vector<LoadedColumn> columns);

}  // namespace ebbkeep::archive::mysql
