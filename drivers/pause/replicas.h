#pragma once

#include <functional>
#include <vector>

#include "drivers/pause/pause.h"

// How each dialect finds the replicas that a pause has not reached. Only drivers/pause uses this.
namespace ebbkeep {

struct LackingReplica {
  Problem problem;
  bool catching_up = true;  ///< Waiting may help.
};

/// Each call looks again for replicas that lack something that had been committed when this was made.
using FindLacking = std::function<std::vector<LackingReplica>()>;

namespace postgres {
FindLacking lacking_replicas(Session& session, const Pause& pause);
}
namespace mysql {
FindLacking lacking_replicas(Session& session, const Pause& pause);
}

}  // namespace ebbkeep
