#pragma once

#include "drivers/retention/reach.h"

namespace ebbkeep::retention {

/// The steps, so that each archived row is moved before a key can delete or change it. An archived table has just one
/// step, since its rows may refer to each other.
Reach archives_first(const References& references, const Reach& reach);

}  // namespace ebbkeep::retention
