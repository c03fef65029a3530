#include "core/purge/trigger_text.h"

#include <cstdlib>

using namespace ebbkeep;

/// Any text can be read, and what follows a statement cannot hide it.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  for (const char* mode : {"", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES"}) {
    const TriggerText text = read_trigger("FOR EACH ROW DELETE FROM kept;" + std::string(data, size), mode);
    if (text.deletions.empty() || !text.deletions[0].mention("kept")) std::abort();
  }
  return 0;
}
