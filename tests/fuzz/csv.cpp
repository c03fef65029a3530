#include "core/archive/csv.h"

#include <cstdlib>
#include <vector>

#include "core/text/ascii.h"

using namespace ebbkeep;
using namespace ebbkeep::archive;

namespace {

using Rows = std::vector<std::vector<std::optional<std::string>>>;

/// Reads the text as a file's reader does: what is left of the first `cut` bytes goes before the others.
Rows read(const std::string& text, std::size_t cut) {
  Rows rows;
  const auto keep = [&](Record record) { rows.emplace_back(record.begin(), record.end()); };
  std::string held = text.substr(0, cut);
  held.erase(0, parse_csv(held, keep));
  held += text.substr(cut);
  parse_csv(held, keep);
  return rows;
}

}  // namespace

/// Any text gives the same rows wherever it is cut. Taken as values instead, it is written and read back unchanged.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string text(data, size);
  if (read(text, size / 2) != read(text, size)) std::abort();

  Rows rows;
  std::string written;
  for (const std::string_view line : split_at(text, ';')) {
    std::vector<std::optional<std::string_view>> record;
    for (const std::string_view value : split_at(line, '|'))
      record.push_back(value == "N" ? std::nullopt : std::optional(value));
    append_csv(written, record);
    rows.emplace_back(record.begin(), record.end());
  }
  if (read(written, written.size() / 3) != rows) std::abort();
  return 0;
}
