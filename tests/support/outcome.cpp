#include <nlohmann/json.hpp>

#include "tests/support/process.h"

namespace ebbkeep::test {
namespace {

using nlohmann::json;

json find(const Outcome& outcome, const std::string& pointer) {
  const json document = json::parse(outcome.out, nullptr, false);
  if (document.is_discarded()) {
    throw std::runtime_error("standard output is not one JSON document:\n" + outcome.out + outcome.err);
  }
  const json::json_pointer place{pointer};
  return document.contains(place) ? document.at(place) : json("<missing>");
}

}  // namespace

bool Outcome::says(const std::string& text) const {
  return out.find(text) != std::string::npos || err.find(text) != std::string::npos;
}

std::string Outcome::at(const std::string& pointer) const {
  const json value = find(*this, pointer);
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::int64_t Outcome::number(const std::string& pointer) const {
  const json value = find(*this, pointer);
  if (!value.is_number()) throw std::runtime_error("no number at " + pointer + " in:\n" + out);
  return value.get<std::int64_t>();
}

std::size_t Outcome::size(const std::string& pointer) const {
  const json value = find(*this, pointer);
  if (!value.is_array()) throw std::runtime_error("no array at " + pointer + " in:\n" + out);
  return value.size();
}

}  // namespace ebbkeep::test
