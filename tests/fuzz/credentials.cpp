#include "core/archive/credentials.h"

#include <cstdlib>
#include <stdexcept>

using namespace ebbkeep::archive;

/// Any text is refused in words that do not quote it, or gives keys that can stand in an HTTP header.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  Credentials found;
  try {
    found = parse_credentials({data, size});
  } catch (const std::invalid_argument& error) {
    const std::string_view message = error.what();
    if (message != "has no profile [default]" && message != "has a control character in a key" &&
        message != "has no aws_access_key_id" && message != "has no aws_secret_access_key")
      std::abort();
    return 0;
  }
  if (found.key_id.empty() || found.secret.empty()) std::abort();
  for (const char c : found.key_id + found.secret + found.session_token) {
    if (static_cast<unsigned char>(c) <= ' ') std::abort();
  }
  return 0;
}
