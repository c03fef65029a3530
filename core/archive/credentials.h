#pragma once

#include <string>
#include <string_view>

namespace ebbkeep::archive {

struct Credentials {
  std::string key_id;
  std::string secret;
  std::string session_token;
};

/// Reads AWS's own credentials file, or lines of `AWS_ACCESS_KEY_ID=...` and its companions. Of several profiles it
/// takes `profile`. Throws std::invalid_argument, without quoting the text, when a key is missing or damaged.
Credentials parse_credentials(std::string_view text, std::string_view profile = "default");

}  // namespace ebbkeep::archive
