#include "core/purge/predicate.h"

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "core/purge/sql_tokens.h"
#include "core/text/ascii.h"

namespace ebbkeep {
namespace {

using namespace sql_tokens;

/// Words that can stand before a parenthesis and read no table: keywords, types and built-in functions.
constexpr std::string_view harmless_calls =
    "and or not in any all some exists between like ilike is when then else case as on using where from join select "
    "values row array over filter by having union distinct cast extract coalesce nullif greatest least if ifnull "
    "count min max sum avg bool_or bool_and abs mod floor ceil round length char_length lower upper left right substr "
    "substring trim concat position starts_with now current_timestamp utc_timestamp unix_timestamp to_timestamp date "
    "date_trunc date_part date_add date_sub convert_tz curdate timestampdiff year month day hour json_extract "
    "json_unquote json_value "
    "numeric decimal varchar char timestamp timestamptz interval";

/// Whether a token gives the present time, or passes between an instant and a wall time in the session's zone.
bool reads_session_clock(const std::vector<Token>& tokens, std::size_t at) {
  const Token& token = tokens[at];
  if (token.quoted) return !token.word && is_among(token.text, "now today tomorrow yesterday");
  if (is_among(token.text, "current_date current_time current_timestamp localtime localtimestamp")) return true;
  if (!is_at(tokens, at + 1, "(")) return false;
  if (token.text == "unix_timestamp") return !is_at(tokens, at + 2, ")");
  return is_among(token.text,
                  "now curdate curtime sysdate from_unixtime to_timestamp age clock_timestamp statement_timestamp "
                  "transaction_timestamp timeofday");
}

}  // namespace

std::vector<std::string> users_sql(const Expiry& expiry) {
  std::vector<std::string> sql;
  for (const auto& text : {expiry.keep_where, expiry.retention_from}) {
    if (text) sql.push_back(*text);
  }
  for (const RetentionRule& rule : expiry.rules) sql.push_back(rule.where);
  return sql;
}

PredicateReach predicate_reach(std::string_view sql, const Relation& table) {
  // The dialects and their settings disagree about where these end a string or a comment.
  if (sql.find('\\') != std::string_view::npos || sql.find("/*") != std::string_view::npos)
    return PredicateReach::anything;
  const auto uses = [&](const std::string& name) {
    return sql.find(name) != std::string_view::npos || (name == "<>" && sql.find("!=") != std::string_view::npos);
  };
  if (std::ranges::any_of(table.reading_operators, uses)) return PredicateReach::anything;
  const std::vector<Token> tokens = tokens_of(sql);
  const auto is = [&](std::size_t at, std::string_view text) { return is_at(tokens, at, text); };
  PredicateReach reach = PredicateReach::own_row;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const Token& token = tokens[i];
    const bool qualified = i > 0 && is(i - 1, ".");
    if (is(i, "#") || is(i, "$") || is(i, ";")) return PredicateReach::anything;
    if (!token.word) continue;
    if (is(i + 1, "(") && (token.quoted || qualified || !is_among(token.text, harmless_calls))) {
      return PredicateReach::anything;
    }
    // PostgreSQL reads `t.f` as `f(t)` when f is no column.
    const bool stranger = qualified && !is(i + 1, ".") && table.column(token.text, Dialect::mysql) == nullptr;
    if (is(i, "select") || is(i, "table") || stranger) reach = PredicateReach::other_rows;
  }
  return reach;
}

bool names_column(std::string_view sql, std::string_view column) {
  return std::ranges::any_of(tokens_of(sql),
                             [&](const Token& token) { return token.word && token.text == lower_case(column); });
}

bool reads_whole_row(std::string_view sql, std::string_view table) {
  const std::vector<Token> tokens = tokens_of(sql);
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (!tokens[i].word || tokens[i].text != lower_case(table)) continue;
    const bool qualifies = is_at(tokens, i + 1, ".") && !is_at(tokens, i + 2, "*");
    if (!qualifies && (i == 0 || !is_among(tokens[i - 1].text, "from join only ."))) return true;
  }
  return false;
}

void Words::add(std::string_view sql) {
  while (!sql.empty()) {
    consume_while(sql, std::not_fn(in_word));
    if (!sql.empty()) words_.insert(lower_case(consume_while(sql, in_word)));
  }
}

bool Words::mention(std::string_view name) const {
  return std::ranges::all_of(Words(name).words_, [&](const std::string& word) { return words_.contains(word); });
}

bool compares_wall_clock(std::string_view sql, const Relation& table) {
  const std::vector<Token> tokens = tokens_of(sql);
  int clocks = 0;
  int zoneless = 0;
  int conversions = 0;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const Column* const column = tokens[i].word ? table.column(tokens[i].text, Dialect::mysql) : nullptr;
    if (is_at(tokens, i, "at") && is_at(tokens, i + 1, "time") && is_at(tokens, i + 2, "zone")) {
      ++conversions;
      i += 2;
    } else if (reads_session_clock(tokens, i)) {
      ++clocks;
    } else if (column != nullptr && TimeColumn{.kind = column->time_kind}.zoneless()) {
      ++zoneless;
    }
  }
  // AT TIME ZONE says which clock is meant, if there is one for each clock or for each column.
  return clocks > conversions && (zoneless > conversions || predicate_reach(sql, table) != PredicateReach::own_row);
}

bool reads_table_oids(std::string_view sql) {
  return std::ranges::any_of(tokens_of(sql), [](const Token& token) {
    return token.word && is_among(token.text, "regclass to_regclass tableoid pg_class");
  });
}

PredicateTraits predicate_traits(std::string_view sql, const Relation& table) {
  constexpr std::string_view keywords = "and or not in any all some exists when then else case on where from select";
  const std::vector<Token> tokens = tokens_of(sql);
  PredicateTraits traits{.may_read_padded_text = predicate_reach(sql, table) != PredicateReach::own_row};
  bool floats = false;
  bool prints = false;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const Token& token = tokens[i];
    const bool before_bracket = is_at(tokens, i + 1, "(");
    const bool bar = !token.quoted && token.text == "|";
    traits.calls_or_concatenates |= bar || (token.word && before_bracket && !is_among(token.text, keywords));
    traits.has_empty_text |= token.quoted && token.text.empty();
    prints |= bar || (token.word && is_among(token.text, "text varchar character char concat concat_ws format"));
    if (const Column* const column = token.word ? table.column(token.text, Dialect::mysql) : nullptr) {
      traits.may_read_padded_text |= column->type.starts_with("char");
      floats |= column->type.starts_with("real") || column->type.starts_with("double");
    }
  }
  traits.may_print_floats = floats && prints;
  return traits;
}

}  // namespace ebbkeep
