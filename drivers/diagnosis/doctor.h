#pragma once

#include "core/diagnosis/findings.h"
#include "drivers/db/session.h"

namespace ebbkeep {

/// Examines what is declared, and what the database holds besides: hypertables by their own jobs, and recorded tables
/// by their record. The most serious findings come first. A check that fails is itself a finding. Changes nothing.
Findings diagnose(Session& session);

}  // namespace ebbkeep
