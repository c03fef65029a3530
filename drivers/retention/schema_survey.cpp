#include "drivers/retention/schema_survey.h"

#include <utility>

#include "drivers/retention/dialect.h"

namespace ebbkeep::retention {

std::shared_ptr<const Schema> SchemaSurvey::schema(Session& session, const Server& server) {
  const std::scoped_lock lock(mutex_);
  if (!schema_) {
    Schema read{.keys = dialect_of(session).checks.foreign_keys(session, server), .declared = {session, server}};
    read.cascade_to_declared = read.keys.cascading_to(read.declared.names());
    schema_ = std::make_shared<const Schema>(std::move(read));
  }
  return schema_;
}

}  // namespace ebbkeep::retention
