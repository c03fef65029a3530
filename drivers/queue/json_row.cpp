#include "drivers/queue/json_row.h"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace ebbkeep {
namespace {

using Json = nlohmann::json;

/// MySQL's limit, which is above PostgreSQL's.
constexpr std::size_t column_limit = 4096;

std::string json_string(const std::string& text) {
  return Json(text).dump();
}

/// Receives the parser's events. Building no tree keeps numbers exact and memory close to the size of the text.
class RowBuilder {
 public:
  explicit RowBuilder(std::vector<Field>& fields) : fields_(fields) {}

  bool null() { return value(Field::Kind::null, "null"); }
  bool boolean(bool flag) { return value(Field::Kind::boolean, flag ? "true" : "false"); }
  bool number_integer(std::int64_t number) { return value(Field::Kind::number, std::to_string(number)); }
  bool number_unsigned(std::uint64_t number) { return value(Field::Kind::number, std::to_string(number)); }
  bool number_float(double, const std::string& text) { return value(Field::Kind::number, text); }
  bool string(const std::string& text) { return value(Field::Kind::string, depth_ > 1 ? json_string(text) : text); }
  static bool binary(const Json::binary_t&) { return false; }
  bool start_object(std::size_t) { return depth_ == 0 ? ++depth_ == 1 : open("{"); }
  bool start_array(std::size_t) { return open("["); }
  bool end_object() { return close('}'); }
  bool end_array() { return close(']'); }

  bool key(const std::string& name) {
    if (depth_ > 1) return value(Field::Kind::string, json_string(name) + ":");
    if (fields_.size() == column_limit) throw std::invalid_argument("it names more columns than a table can have");
    if (std::ranges::count(fields_, name, &Field::name) > 0) {
      throw std::invalid_argument(fmt::format("it names the column {} twice", json_string(name)));
    }
    fields_.push_back({.name = name});
    return true;
  }

  static bool parse_error(std::size_t position, const std::string&, const Json::exception& error) {
    // The library's text starts with its own position and ends with the whole token, however long.
    std::string_view cause = error.what();
    const std::size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == std::string_view::npos ? cause.find("] ") + 2 : dash + 3);
    cause = cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 160));
    throw std::invalid_argument(fmt::format("not valid JSON at byte {}: {}", position, cause));
  }

 private:
  bool value(Field::Kind kind, std::string text) {
    if (depth_ == 0) throw std::invalid_argument("it is not a JSON object");
    Field& field = fields_.back();
    if (depth_ == 1) {
      field.kind = kind;
      field.text = std::move(text);
    } else {
      if (const char last = field.text.back(); last != '{' && last != '[' && last != ':') field.text += ',';
      field.text += text;
    }
    return true;
  }

  bool open(const char* bracket) {
    value(Field::Kind::nested, bracket);
    if (++depth_ <= row_depth_limit) return true;
    throw std::invalid_argument(fmt::format("it is nested more than {} levels deep", row_depth_limit));
  }

  bool close(char bracket) {
    if (--depth_ > 0) fields_.back().text += bracket;
    return true;
  }

  std::vector<Field>& fields_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string Field::json() const {
  return kind == Kind::string ? json_string(text) : text;
}

const Field* JsonRow::field(std::string_view name) const {
  const auto found = std::ranges::find(fields, name, &Field::name);
  return found == fields.end() ? nullptr : &*found;
}

bool JsonRow::same_shape(const JsonRow& other) const {
  return resets_omitted == other.resets_omitted &&
         std::ranges::equal(fields, other.fields, {}, &Field::name, &Field::name);
}

std::string JsonRow::json() const {
  std::string text = "{";
  for (const Field& each : fields)
    text += fmt::format("{}{}:{}", text.size() > 1 ? "," : "", json_string(each.name), each.json());
  return text + "}";
}

JsonRow parse_row(std::int64_t place, std::string_view text) {
  if (text.size() > row_size_limit) throw std::invalid_argument("it is longer than 16 MiB, the limit for a row");
  // The parser would take one for the end of the text, and ignore the rest.
  if (text.find('\0') != std::string_view::npos)
    throw std::invalid_argument("it holds a NUL byte, so it is not UTF-8 text");
  JsonRow row{.place = place};
  row.fields.reserve(4);
  RowBuilder builder(row.fields);
  Json::sax_parse(text, &builder);
  return row;
}

}  // namespace ebbkeep
