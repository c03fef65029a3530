#pragma once

#include <string_view>

namespace ebbkeep {

/// A restore by a role that is no superuser brings ebbkeep's records back, but neither hypertables nor their chunks.
/// The plan has this note until the table is converted again.
inline constexpr std::string_view lost_chunks_note =
    "it is recorded, and was found as an empty plain table; if it was a hypertable and comes from a restore, that lost "
    "its rows: restore again as a superuser, between timescaledb_pre_restore() and timescaledb_post_restore()";

}  // namespace ebbkeep
