#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/catalog/inspect.h"
#include "drivers/online/online.h"

namespace ebbkeep {

Exit cleanup_command(Invocation& invocation) {
  const std::string& name = invocation.arguments.table.value();
  Session& session = invocation.write();
  const QualifiedName table = session.locate(name);
  const Cleanup cleanup = clean_up(session, table);
  if (!cleanup.abandoned && !cleanup.dropped && !observe(session, inspect_server(session), {table}).at(0).exists()) {
    invocation.require_declared_table();
  }

  if (invocation.arguments.json) {
    print_json({{"ok", true},
                {"table", name},
                {"abandoned", cleanup.abandoned},
                {"dropped", cleanup.dropped ? Json(to_string(*cleanup.dropped)) : Json()}});
  } else if (cleanup.abandoned) {
    print_line(name + ": abandoned the unfinished online conversion; the table is as it was");
  } else if (cleanup.dropped) {
    print_line(name + ": dropped the old table " + to_string(*cleanup.dropped));
  } else {
    print_line(name + ": nothing to clean up");
  }
  return Exit::success;
}

Command describe_cleanup() {
  return {.name = "cleanup",
          .summary = "Abandon an online conversion, or drop the old table that one kept",
          .flags = {table_operand()},
          .examples = {{"ebbkeep cleanup readings", "Drop the old table once you trust the converted one"}},
          .run = cleanup_command};
}

}  // namespace ebbkeep
