#pragma once

#include <optional>

#include "core/purge/clock_watch.h"
#include "core/schedule/hold.h"
#include "drivers/db/session.h"

// The database's clock as a source of cutoffs. Without ebbkeep's current tables these store nothing.
namespace ebbkeep {

/// What `watch` makes of the clock as `server` shows it. Changes nothing.
ClockVerdict judge_clock(Session& session, const Server& server, ClockWatch& watch);

/// The hold, with the reason `clock`, on all deleting while the clock is ahead.
std::optional<Hold> clock_hold(const ClockVerdict& verdict);
/// The hold on a run that would empty a table after a gap.
Hold gap_hold(Duration gap);

/// The daemon calls it regularly, outside a transaction. While the clock is believed, it stores the time once an hour
/// and pulls back horizons that lie in the future. Otherwise it returns the hold, if that is on all deleting.
std::optional<Hold> watch_clock(Session& session, const Server& server, ClockWatch& watch);

/// Takes the clock to be right, whatever it did before. Only a person's `ensure` calls it.
void accept_clock(Session& session, const Server& server);

}  // namespace ebbkeep
