#include "core/model/endpoint.h"

#include <cstdlib>
#include <stdexcept>

using namespace ebbkeep;

/// Any text is refused, or gives an endpoint that prints back to itself without its secrets.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  Endpoint endpoint;
  try {
    endpoint = parse_endpoint({data, size});
  } catch (const std::invalid_argument&) {
    return 0;
  }
  const std::string shown = to_string(endpoint);
  endpoint.password.clear();
  endpoint.settings.erase("sslpassword");
  if (parse_endpoint(shown) != endpoint) std::abort();
  return 0;
}
