#include "core/archive/credentials.h"

#include <algorithm>
#include <map>
#include <sstream>
#include <stdexcept>

#include <fmt/core.h>
#include <boost/algorithm/string/case_conv.hpp>

namespace ebbkeep::archive {
namespace {

std::string trimmed(const std::string& text, const char* edges = " \t\r") {
  const std::size_t start = text.find_first_not_of(edges);
  return start == std::string::npos ? "" : text.substr(start, text.find_last_not_of(edges) - start + 1);
}

}  // namespace

Credentials parse_credentials(std::string_view text, std::string_view profile) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::map<std::string, Credentials, std::less<>> profiles;
  std::string section = "default";
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    line = trimmed(line);
    if (line.starts_with('[')) section = trimmed(line.substr(0, line.find(']')), "[ ");
    if (line.starts_with("export ")) line.erase(0, line.find(' '));
    const std::size_t equals = line.find('=');
    if (equals == std::string::npos) continue;
    const std::string key = boost::algorithm::to_lower_copy(trimmed(line.substr(0, equals)));
    // No key holds white space, so what follows it is a comment.
    std::string value = trimmed(line.substr(equals + 1));
    value = trimmed(value.substr(0, value.find_first_of(" \t")), "\"'");
    if (key == "aws_access_key_id") profiles[section].key_id = value;
    if (key == "aws_secret_access_key") profiles[section].secret = value;
    if (key == "aws_session_token") profiles[section].session_token = value;
  }
  const auto found = profiles.size() == 1 && profile == "default" ? profiles.begin() : profiles.find(profile);
  if (found == profiles.end() && !profiles.empty())
    throw std::invalid_argument(fmt::format("has no profile [{}]", profile));
  if (found == profiles.end() || found->second.key_id.empty()) throw std::invalid_argument("has no aws_access_key_id");
  if (found->second.secret.empty()) throw std::invalid_argument("has no aws_secret_access_key");
  const Credentials& keys = found->second;
  // The keys go into HTTP headers.
  if (std::ranges::any_of(keys.key_id + keys.secret + keys.session_token, [](unsigned char c) { return c < ' '; }))
    throw std::invalid_argument("has a control character in a key");
  return keys;
}

}  // namespace ebbkeep::archive
