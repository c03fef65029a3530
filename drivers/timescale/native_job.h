#pragma once

#include <string>
#include <string_view>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// Standing in for TimescaleDB's scheduler.
namespace ebbkeep {

/// Whether the job is due and nothing else will run it. Never one that is paused, and never during a restore.
bool needs_running(const NativeJob& job, const Server& server);

/// Runs a compression or refresh job, unless a process has done so within its schedule. Returns whether it ran.
/// Retention jobs are not run this way: purge drops the same chunks, through the gate.
bool run_native_job(Session& session, const std::string& name, std::string_view policy, const NativeJob& job);

}  // namespace ebbkeep
