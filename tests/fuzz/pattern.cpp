#include "core/model/pattern.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>

using namespace ebbkeep;

/// The text is a pattern, a bar and a name. They match as a shell's pattern and a path would, with dots for slashes.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  std::string text(data, size);
  const std::size_t bar = text.find('|');
  if (bar == std::string::npos) return 0;
  const bool matches = matches_pattern(text.substr(0, bar), text.substr(bar + 1));
  const auto means_more_to_a_shell = [](char c) { return c == 0 || c == '?' || c == '[' || c == '/'; };
  if (std::ranges::any_of(text, means_more_to_a_shell)) return 0;
  std::ranges::replace(text, '.', '/');
  const int verdict = fnmatch(text.substr(0, bar).c_str(), text.substr(bar + 1).c_str(), FNM_PATHNAME | FNM_NOESCAPE);
  if (matches != (verdict == 0)) std::abort();
  return 0;
}
