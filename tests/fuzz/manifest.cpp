#include "drivers/archive/manifest.h"

#include <cstdlib>
#include <stdexcept>

using namespace ebbkeep::archive;

namespace {

void check(const std::string& json) {
  Manifest manifest;
  try {
    manifest = parse_manifest(json);
  } catch (const std::runtime_error&) {
    return;
  }
  const std::string written = to_json(manifest);
  if (to_json(parse_manifest(written)) != written || manifest.name.id.find('/') != std::string::npos) std::abort();
  std::vector<std::string> types;
  for (const ArchivedColumn& column : manifest.columns) types.push_back(column.type);
  const std::string type = widest_type(types).value_or("");
  const bool unquoted = type.find_first_of("'\"") == std::string::npos;
  if (is_plain_type(type) && unquoted && type.find_first_of(";-/#") != std::string::npos) std::abort();
}

}  // namespace

/// Any text is refused, or gives a manifest that prints back to itself. So does a sound one in which the text is the
/// last keys, which replace those before.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const std::string sound = to_json({.name = {Day{}, "a"}, .columns = {{"id", "int"}}});
  const std::string text(data, size);
  check(text);
  check(sound.substr(0, sound.rfind('}')) + "," + text + "}");
  return 0;
}
