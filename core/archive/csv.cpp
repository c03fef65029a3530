#include "core/archive/csv.h"

#include <algorithm>
#include <vector>

namespace ebbkeep::archive {
namespace {

// With no early exit, the compiler tests many bytes at once.
bool needs_quotes(std::string_view field) {
  unsigned char special = 0;
  for (const char c : field) special |= static_cast<unsigned char>(c == ',' || c == '"' || c == '\n' || c == '\r');
  return field.empty() || special != 0;
}

/// The newline that ends the record which starts at `start`; npos when the record is incomplete.
std::size_t end_of_record(std::string_view text, std::size_t start) {
  for (std::size_t end = text.find('\n', start); end != std::string_view::npos;) {
    const std::size_t open = text.substr(0, end).find('"', start);
    if (open == std::string_view::npos) return end;
    const std::size_t close = text.find('"', open + 1);
    if (close == std::string_view::npos) break;
    start = close + 1;
    if (start > end) end = text.find('\n', start);
  }
  return std::string_view::npos;
}

/// Reads the quoted field at `at`, undoubling its quotes in place, and moves `at` past its closing quote.
std::string_view unquote(std::span<char> line, std::size_t& at) {
  const std::size_t start = ++at;
  std::size_t out = start;
  for (; at < line.size(); ++at) {
    if (line[at] == '"' && (++at == line.size() || line[at] != '"')) break;
    line[out++] = line[at];
  }
  return {line.data() + start, out - start};
}

void split(std::span<char> line, std::vector<std::optional<std::string_view>>& fields) {
  const std::string_view text(line.data(), line.size());
  fields.clear();
  for (std::size_t at = 0; at <= text.size(); ++at) {
    if (at < text.size() && text[at] == '"') {
      fields.emplace_back(unquote(line, at));
      continue;
    }
    const std::size_t end = std::min(text.find(',', at), text.size());
    end == at ? fields.emplace_back() : fields.emplace_back(std::in_place, text.data() + at, end - at);
    at = end;
  }
}

}  // namespace

void append_csv(std::string& text, Record record) {
  std::size_t most = 0;
  for (const std::optional<std::string_view>& field : record) most += field ? 2 * field->size() + 3 : 1;
  const std::size_t start = text.size();
  text.resize(start + most);
  char* out = text.data() + start;
  for (const std::optional<std::string_view>& field : record) {
    if (field && needs_quotes(*field)) {
      *out++ = '"';
      for (const char c : *field) {
        if (c == '"') *out++ = c;
        *out++ = c;
      }
      *out++ = '"';
    } else if (field) {
      out = std::ranges::copy(*field, out).out;
    }
    *out++ = ',';
  }
  text.resize(static_cast<std::size_t>(out - text.data()));
  text.back() = '\n';
}

std::size_t parse_csv(std::span<char> text, const RecordReader& reader) {
  const std::string_view view(text.data(), text.size());
  std::vector<std::optional<std::string_view>> fields;
  std::size_t start = 0;
  for (std::size_t end = end_of_record(view, 0); end != std::string_view::npos; end = end_of_record(view, start)) {
    split(text.subspan(start, end - start), fields);
    reader(fields);
    start = end + 1;
  }
  return start;
}

}  // namespace ebbkeep::archive
