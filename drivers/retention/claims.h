#pragma once

#include <map>
#include <optional>
#include <string>

#include "drivers/db/session.h"

namespace ebbkeep::retention {

/// The tables whose rows some declaration speaks for: those in the configuration, enabled or not, those recorded
/// from elsewhere, and their archives. Purging one table must not reach into another of them.
class Claims {
 public:
  Claims(Session& session, const Server& server);

  /// The declared name. `visible` says that the table is found without its schema.
  [[nodiscard]] std::optional<std::string> on(const QualifiedName& table, bool visible) const;

 private:
  std::map<QualifiedName, std::string> names_;
};

}  // namespace ebbkeep::retention
