#include "drivers/catalog/partitions.h"

namespace ebbkeep {

std::vector<Partition> list_partitions(Session& session, const Relation& relation) {
  if (!relation.has_children && !relation.hypertable) return {};
  return for_dialect(session.db.dialect(), postgres::list_partitions, mysql::list_partitions)(session, relation);
}

}  // namespace ebbkeep
