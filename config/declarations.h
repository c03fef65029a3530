#pragma once

#include "config/merge.h"

namespace ebbkeep::conf {

/// Judges the merged tables and aggregates, each alone and against the others, and puts them into `merged.config`.
void settle_declarations(Merged& merged, Remarks& remarks);

}  // namespace ebbkeep::conf
