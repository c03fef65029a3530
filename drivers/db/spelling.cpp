#include "drivers/db/spelling.h"

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep {

std::string Spelling::now() const {
  return std::string(words_.now);
}

std::string Spelling::time_literal(std::string_view wall_time) const {
  return fmt::format(fmt::runtime(words_.time_literal), wall_time);
}

std::string Spelling::micros(std::string_view time) const {
  return fmt::format(fmt::runtime(words_.micros), time);
}

std::string Spelling::plus_micros(std::string_view time, std::string_view micros) const {
  return fmt::format(fmt::runtime(words_.plus_micros), time, micros);
}

std::string Spelling::share_lock() const {
  return std::string(words_.share_lock);
}

std::string Spelling::same(std::string_view left, std::string_view right) const {
  return fmt::format(fmt::runtime(words_.same), left, right);
}

std::string Spelling::as_text(std::string_view value) const {
  return fmt::format(fmt::runtime(words_.as_text), value);
}

std::string Spelling::as_integer(std::string_view value) const {
  return fmt::format(fmt::runtime(words_.as_integer), value);
}

std::string Spelling::quotient(std::string_view dividend, std::string_view divisor) const {
  return fmt::format(fmt::runtime(words_.quotient), dividend, divisor);
}

std::string Spelling::force_index(std::string_view index) const {
  return fmt::format(fmt::runtime(words_.force_index), index);
}

std::string Spelling::create_like(std::string_view table, std::string_view model) const {
  return fmt::format(fmt::runtime(words_.create_like), table, model);
}

std::string Spelling::proposed(std::string_view column) const {
  return fmt::format(fmt::runtime(words_.proposed), column);
}

std::string Spelling::explain(std::string_view query) const {
  return fmt::format(fmt::runtime(words_.explain), query);
}

std::string Spelling::upsert(const std::vector<std::string>& key, const std::vector<std::string>& assignments) const {
  return fmt::format(fmt::runtime(assignments.empty() ? words_.keep_existing : words_.upsert), join(key),
                     join(assignments), key.at(0));
}

const Spelling& spelling(Dialect dialect) {
  return for_dialect(dialect, postgres::spelling, mysql::spelling);
}

}  // namespace ebbkeep
