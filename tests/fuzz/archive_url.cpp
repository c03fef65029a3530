#include <cstdlib>
#include <stdexcept>

#include "core/archive/layout.h"

using namespace ebbkeep::archive;

/// The text is a URL's path, a bar and a table's name. The table gets one folder of its own below the prefix. Taken as
/// a key, the text names no file or one that has it as a key.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string text(data, size);
  if (const std::optional<FileName> name = file_of(text)) {
    if (file_of(name->data_key()) != name || file_of(name->manifest_key()) != name ||
        file_of(name->stand_in().staged_key()) != name->stand_in())
      std::abort();
  }
  const std::size_t bar = text.find('|');
  if (bar == std::string::npos || bar + 1 == size) return 0;
  for (const char* scheme : {"s3://", "file:///"}) {
    const std::string url = scheme + text.substr(0, bar);
    try {
      std::string prefix = locate_archive(url, "t").url();
      prefix.resize(prefix.size() - 2);
      const std::string folder = locate_archive(url, text.substr(bar + 1)).url();
      if (!folder.starts_with(prefix) || folder.find('/', prefix.size()) != folder.size() - 1 ||
          folder[prefix.size()] == '.' || folder[prefix.size()] == '/')
        std::abort();
    } catch (const std::invalid_argument&) {
      continue;
    }
  }
  return 0;
}
