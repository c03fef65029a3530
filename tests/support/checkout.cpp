#include <cstdlib>

#include "tests/support/process.h"

namespace ebbkeep::test {

std::filesystem::path binary() {
  const char* chosen = std::getenv("EBBKEEP_BINARY");
  return chosen != nullptr ? chosen : std::filesystem::read_symlink("/proc/self/exe").replace_filename("ebbkeep");
}

std::filesystem::path source_folder() {
  return EBBKEEP_SOURCE;
}

}  // namespace ebbkeep::test
