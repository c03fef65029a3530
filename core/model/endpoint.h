#pragma once

#include <map>
#include <string>
#include <string_view>

namespace ebbkeep {

enum class Dialect { postgres, mysql };

/// The one way to pick a dialect's implementation of something.
template <class Implementation>
const Implementation& for_dialect(Dialect dialect, const Implementation& postgres, const Implementation& mysql) {
  return dialect == Dialect::postgres ? postgres : mysql;
}

/// Where a database is. The password is held apart, so that nothing else here needs hiding.
struct Endpoint {
  Dialect dialect = Dialect::postgres;
  /// Decoded settings under libpq's names (`host`, `port`, `user`, `dbname`, `sslmode`, `sslrootcert`, `sslcert`,
  /// `sslkey`, ...) on both dialects, plus `socket` on MySQL. Never `password`; `sslpassword` must not be shown.
  std::map<std::string, std::string> settings;
  std::string password;

  bool operator==(const Endpoint&) const = default;
};

/// Reads a libpq URI or conninfo, or a `mysql://` or `mariadb://` URL. Throws std::invalid_argument with a message
/// that never repeats a password.
Endpoint parse_endpoint(std::string_view url);

/// The endpoint as parse_endpoint reads it, without secrets.
std::string to_string(const Endpoint& endpoint);

}  // namespace ebbkeep
