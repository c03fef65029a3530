#include "drivers/ensure/install.h"

#include <algorithm>

#include "drivers/catalog/inspect.h"
#include "drivers/ensure/ensure.h"
#include "drivers/queue/queue.h"
#include "drivers/state/schema.h"

namespace ebbkeep {

void prepare_schema(Session& session) {
  migrate_schema(session, [&] { return inspect_server(session); });
  prepare_queue(session);
}

Catalog recorded_catalog(Session& session, const std::optional<std::string>& only) {
  if (only && session.config.table(*only) == nullptr) return {};
  Catalog catalog = inspect(session, only);
  const auto recorded = [](const Table& table) {
    return !table.relation.exists() ||
           (table.record && table.record->name == table.declared.name &&
            table.record->writes == table.declared.writes && table.record->time == table.declared.expiry.time);
  };
  if (std::ranges::all_of(catalog.tables, recorded)) return catalog;
  ensure(session, {Risk::safe, Conversion::never, false, {StepKind::record}}, Counting::cheap, only);
  return inspect(session, only);
}

}  // namespace ebbkeep
