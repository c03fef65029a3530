#include "core/model/endpoint.h"

#include <fmt/format.h>
#include <libpq-fe.h>

#include <array>
#include <charconv>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "core/text/ascii.h"

// A mistyped password can end up in any part of a URL, so no message here repeats a value.
namespace ebbkeep {
namespace {

constexpr auto npos = std::string_view::npos;

constexpr std::string_view libpq_secret_keys =
    "password sslpassword oauth_client_secret scram_client_key scram_server_key";

/// Each lists the spellings of one thing in lower case, without `-` and `_`. The first is the one that is kept.
constexpr std::array mysql_keys{"host",    "port",    "user username",     "password", "dbname database db",
                                "sslmode", "sslcert", "sslrootcert sslca", "sslkey",   "socket unixsocket socketpath"};
constexpr std::array mysql_ssl_modes{"disable disabled", "prefer preferred", "require required", "verify-ca verifyca",
                                     "verify-full verifyfull verifyidentity"};

using Pairs = std::vector<std::pair<std::string, std::string>>;

[[noreturn]] void refuse(const std::string& why) {
  throw std::invalid_argument(why);
}

[[noreturn]] void refuse_encoding(std::string_view fact) {
  refuse(fmt::format("{}; in a URL write / as %2F, @ as %40, ? as %3F, & as %26 and % as %25", fact));
}

std::string percent_decoded(std::string_view text) {
  std::string decoded{consume_while(text, [](char c) { return c != '%'; })};
  while (consume(text, "%")) {
    const auto digits = text.substr(0, 2);
    unsigned char byte = 0;
    if (std::from_chars(digits.begin(), digits.end(), byte, 16).ptr - digits.begin() != 2 || byte == 0) {
      refuse_encoding("a % is not followed by the two hexadecimal digits of a character");
    }
    text.remove_prefix(2);
    decoded += static_cast<char>(byte);
    decoded += consume_while(text, [](char c) { return c != '%'; });
  }
  return decoded;
}

std::string percent_encoded(std::string_view text, std::string_view also_plain = "") {
  std::string encoded;
  for (const char c : text) {
    const bool plain =
        is_letter(c) || is_digit(c) || std::string_view{"-._~"}.find(c) != npos || also_plain.find(c) != npos;
    encoded += plain ? std::string{c} : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return encoded;
}

/// The text on each side of the first `separator`.
std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator) {
  const auto at = text.find(separator);
  return {text.substr(0, at), at == npos ? std::string_view{} : text.substr(at + 1)};
}

void read_hosts(std::string_view text, Pairs& pairs) {
  std::vector<std::string> hosts;
  std::vector<std::string> ports;
  for (auto part : split_at(text, ',')) {
    const bool bracketed = consume(part, "[");
    if (bracketed && part.find(']') == npos) refuse("the [ of an IPv6 address is not closed");
    auto [host, port] = cut(part, bracketed ? ']' : ':');
    if (bracketed) consume(port, ":");
    hosts.push_back(percent_decoded(host));
    ports.push_back(percent_decoded(port));
  }
  pairs.emplace_back("host", fmt::to_string(fmt::join(hosts, ",")));
  if (!std::ranges::all_of(ports, &std::string::empty))
    pairs.emplace_back("port", fmt::to_string(fmt::join(ports, ",")));
}

/// What follows `scheme://`.
Pairs read_url(std::string_view text) {
  Pairs pairs;
  if (const auto at = text.substr(0, text.find('/')).rfind('@'); at != npos) {
    const auto [user, password] = cut(text.substr(0, at), ':');
    if (cut(text.substr(0, at), '?').second.find('=') != npos) refuse_encoding("it is unclear where the host starts");
    pairs.emplace_back("user", percent_decoded(user));
    pairs.emplace_back("password", percent_decoded(password));
    text.remove_prefix(at + 1);
  }
  const auto [location, query] = cut(text, '?');
  const auto [hosts, database] = cut(location, '/');
  if (database.find('@') != npos) refuse_encoding("there is an @ after the host");
  read_hosts(hosts, pairs);
  pairs.emplace_back("dbname", percent_decoded(database));
  for (const auto parameter : split_at(query, '&')) {
    if (parameter.empty()) continue;
    if (parameter.find('=') == npos) refuse_encoding("a parameter has no =");
    const auto [key, value] = cut(parameter, '=');
    pairs.emplace_back(percent_decoded(key), percent_decoded(value));
  }
  return pairs;
}

using LibpqOptions = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;

bool libpq_knows(std::string_view key) {
  const LibpqOptions options(PQconninfoParse("", nullptr), PQconninfoFree);
  const PQconninfoOption* option = options.get();
  while (option != nullptr && option->keyword != nullptr && option->keyword != key) ++option;
  return option != nullptr && option->keyword != nullptr;
}

// libpq's own messages quote the text, so they are not asked for. Nor does it read URLs here: it would take the end of
// a password with an @ in it for the host.
Pairs read_conninfo(std::string_view text) {
  const LibpqOptions options(PQconninfoParse(std::string(text).c_str(), nullptr), PQconninfoFree);
  if (!options || text.empty()) {
    refuse(
        "expected postgresql://user@host/database, mysql://user@host/database, or libpq's key=value pairs, with keys "
        "such as host, port, dbname, user or sslmode");
  }
  Pairs pairs;
  for (const PQconninfoOption* option = options.get(); option->keyword != nullptr; ++option) {
    if (option->val == nullptr) continue;
    const auto& [key, value] = pairs.emplace_back(option->keyword, option->val);
    // libpq reads `user= password=x` as a user named `password=x`, and would print that name.
    if (!is_among(key, libpq_secret_keys) && is_among(cut(value, '=').first, libpq_secret_keys) &&
        value.find('=') != npos) {
      refuse("a key has no value; write '' for an empty one");
    }
  }
  return pairs;
}

/// The kept spelling of `word`; empty if there is none.
std::string_view kept_spelling(std::string_view word, const auto& spellings) {
  auto squeezed = lower_case(word);
  std::erase_if(squeezed, [](char c) { return c == '-' || c == '_'; });
  for (const std::string_view names : spellings) {
    if (is_among(squeezed, names)) return cut(names, ' ').first;
  }
  return {};
}

/// Gives a setting libpq's name and spelling. False if the dialect has no such setting.
bool normalise(Dialect dialect, std::string& key, std::string& value) {
  if (key == "ssl" && value == "true") {
    key = "sslmode";
    value = "require";
  }
  if (dialect == Dialect::postgres) return key != "replication" && libpq_knows(key);
  const auto kept = kept_spelling(key, mysql_keys);
  if (kept.empty()) return false;
  key = kept;
  if (key == "sslmode") {
    value = kept_spelling(value, mysql_ssl_modes);
    if (value.empty()) refuse("sslmode must be disable, prefer, require, verify-ca or verify-full");
  }
  return true;
}

[[noreturn]] void refuse_key(Dialect dialect, std::string_view key, std::string_view url) {
  const auto after_scheme = url.substr(url.find("//") + 1);
  const bool may_hold_password =
      lower_case(url).find("password") != npos || cut(after_scheme, ':').second.find('@') != npos;
  refuse(fmt::format("unknown connection parameter{}; use {}", may_hold_password ? "" : fmt::format(" \"{:.40}\"", key),
                     dialect == Dialect::mysql ? "socket, sslmode, sslrootcert, sslcert or sslkey"
                                               : "libpq's, such as host, port, dbname, user or sslmode"));
}

void check_ports(std::string_view ports) {
  for (const auto port : split_at(ports, ',')) {
    std::uint16_t number = 0;
    const auto* const end = std::from_chars(port.begin(), port.end(), number).ptr;
    if (!port.empty() && (end != port.end() || number == 0)) refuse_encoding("the port is not a number up to 65535");
  }
}

}  // namespace

Endpoint parse_endpoint(std::string_view url) {
  if (url.find('\0') != npos) refuse("there is a NUL character in it");
  auto text = trimmed(url);
  auto after_scheme = text;
  const auto scheme = lower_case(consume_while(after_scheme, is_letter));
  const bool is_url = consume(after_scheme, "://");
  if (is_url && !is_among(scheme, "postgresql postgres mysql mariadb")) {
    refuse("unknown scheme; use postgresql://, mysql:// or mariadb://");
  }
  Endpoint endpoint{.dialect = is_url && scheme.starts_with('m') ? Dialect::mysql : Dialect::postgres};
  for (auto& [key, value] : is_url ? read_url(after_scheme) : read_conninfo(text)) {
    if (!normalise(endpoint.dialect, key, value)) refuse_key(endpoint.dialect, key, url);
    if (key == "port") check_ports(value);
    if (key == "password") {
      endpoint.password = value;
    } else if (value.empty()) {
      endpoint.settings.erase(key);
    } else {
      endpoint.settings[key] = value;
    }
  }
  return endpoint;
}

std::string to_string(const Endpoint& endpoint) {
  auto rest = endpoint.settings;
  std::erase_if(rest, [](const auto& setting) { return is_among(setting.first, libpq_secret_keys); });
  // A socket folder, an IPv6 address or a list reads better as a parameter.
  const auto take = [&](const std::string& key, std::string_view before, std::string_view after) {
    const auto found = rest.find(key);
    if (found == rest.end() || (is_among(key, "host port") && found->second.find_first_of("/:,") != npos)) {
      return std::string{};
    }
    return fmt::format("{}{}{}", before, percent_encoded(rest.extract(found).mapped()), after);
  };
  std::string url = endpoint.dialect == Dialect::mysql ? "mysql://" : "postgresql://";
  url += take("user", "", "@");
  if (const auto host = take("host", "", ""); !host.empty()) url += host + take("port", ":", "");
  url += "/" + take("dbname", "", "");
  for (char separator = '?'; const auto& [key, value] : rest) {
    url += fmt::format("{}{}={}", std::exchange(separator, '&'), key, percent_encoded(value, "/:,"));
  }
  return url;
}

}  // namespace ebbkeep
