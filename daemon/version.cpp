#include "daemon/version.h"

namespace ebbkeep {

const char* version() {
  return EBBKEEP_VERSION;
}

}  // namespace ebbkeep
