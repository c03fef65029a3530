#pragma once

#include <set>
#include <string>
#include <vector>

#include "config/settings.h"

// A configuration that ebbkeep writes for someone to review. What is in doubt is commented out, with the reason.
namespace ebbkeep::conf {

struct Proposed {
  Section section;
  Strings notes;
  bool commented = false;
  std::set<std::string> commented_keys;

  /// Comments out the key; or the whole section, when it would mean something else without the key or already lacks it.
  void withdraw(const std::string& key, const std::string& reason);
};

Section describe(const TableDeclaration& table);
Section describe(const AggregateDeclaration& aggregate);

/// What the sections amount to, after withdrawing whatever `check` would refuse. The first one is `[database]`.
Config make_valid(std::vector<Proposed>& proposal);

std::string to_toml(const std::vector<Proposed>& proposal);

}  // namespace ebbkeep::conf
