#include "drivers/diagnosis/status.h"

#include <algorithm>

#include "core/model/layout.h"
#include "core/time/format.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/status_text.h"
#include "daemon/output/terminal.h"

namespace ebbkeep {
namespace {

Json row_keys_json(const Expiry& expiry) {
  Json json{{"rules", Json::array()},
            {"retention_from", or_null(expiry.retention_from)},
            {"delete_with", Json::array()},
            {"unlink", expiry.unlink}};
  for (const auto& [where, retention] : expiry.rules)
    json["rules"].push_back({{"where", where}, {"retention", or_null(retention)}});
  for (const Dependent& dependent : expiry.delete_with) json["delete_with"].push_back(dependent.table);
  return json;
}

Json pause_json(const Pause& pause) {
  return {{"since", format_instant(pause.since)},
          {"until", or_null(pause.until)},
          {"by", pause.by},
          {"reason", or_null(pause.reason)}};
}

void add_table_json(const TableStatus& status, const Table& table, Json& json) {
  const Hypertable live = table.relation.hypertable.value_or(Hypertable{});
  const Layout layout = live.layout.value_or(Layout{});
  json["pattern"] = table.declared.pattern.empty() ? Json() : Json(table.declared.pattern);
  json["size_bytes"] = or_null(status.storage.bytes);
  json["file_bytes"] = or_null(status.space.file_bytes);
  json["dependent_bytes"] = status.space.dependent_bytes;
  json["reclaimable_bytes"] = or_null(status.space.reclaimable_bytes);
  json["primary_key"] = status.key();
  json["partitions_ahead"] = or_null(status.partitions_ahead);
  json["chunks"] = or_null(status.storage.chunks);
  json["chunk_interval_seconds"] = or_null(live.chunk_length);
  json["compression"] = {{"enabled", live.layout.has_value()},
                         {"ratio", or_null(status.storage.compression_ratio)},
                         {"segmentby", or_null(layout.segmentby)},
                         {"orderby", layout.orderby ? Json(format_order(*layout.orderby)) : Json()},
                         {"chunks_awaiting", or_null(status.storage.chunks_awaiting_compression)}};
  const Expiry in_force = table.in_force.value_or(Expiry{});
  json["retention"] = {{"declared", or_null(table.declared.expiry.written_retention())},
                       {"in_force", or_null(in_force.written_retention())},
                       {"keep_where", or_null(in_force.keep_where)},
                       {"archive_to", or_null(in_force.archive_to)},
                       {"backlog_rows", or_null(status.backlog.rows)},
                       {"overdue_seconds", or_null(status.backlog.overdue)}};
  json["retention"].update(row_keys_json(in_force));
  json["paused"] = status.pause.has_value();
  json["pause"] = status.pause ? pause_json(*status.pause) : Json();
  json["queue"] = {
      {"pending", status.queue.pending}, {"failed", status.queue.failed}, {"oldest", or_null(status.queue.oldest)}};
}

Json status_json(const TableStatus& status, const Server& server) {
  Json json = status.plan;
  if (status.table) add_table_json(status, *status.table, json);
  if (status.refresh) {
    json["last_refresh"] = or_null(status.refresh->last_refresh);
    json["uncounted_writes"] = status.refresh->uncounted_writes;
    json["stale"] = status.refresh->stale;
  }
  json["jobs"] = Json::array();
  for (const auto& [policy, job] : status.jobs()) {
    json["jobs"].push_back(
        {{"policy", policy},
         {"id", job.id},
         {"after", job.ticks ? Json(*job.ticks) : or_null(job.by_creation ? std::nullopt : job.after)},
         {"paused", job.paused},
         {"last_success", or_null(job.last_success)},
         {"trouble", or_null(status.trouble_with(policy, job, server))}});
  }
  json["last_runs"] = Json::object();
  for (const LastRun& run : status.runs) {
    json["last_runs"][run.task] = {
        {"finished_at", format_instant(run.finished_at)}, {"succeeded", run.succeeded}, {"summary", run.summary}};
  }
  return json;
}

Json database_json(const DatabaseStatus& database) {
  Json json{{"ok", !database.blocked()},   {"standby", database.server.read_only},    {"tables", Json::array()},
            {"aggregates", Json::array()}, {"schema", or_null(database.own_objects)}, {"notes", database.notes}};
  for (const TableStatus& status : database.tables)
    json[status.plan.aggregate ? "aggregates" : "tables"].push_back(status_json(status, database.server));
  return json;
}

void print_status(const DatabaseStatus& database, const Config& config, const Arguments& arguments) {
  constexpr std::size_t most_in_full = 10;
  const auto matched = std::ranges::count_if(config.tables, [](const auto& table) { return !table.pattern.empty(); });
  const bool full = arguments.all || arguments.table || (database.tables.size() <= most_in_full && matched < 2);
  if (database.own_objects) print_plan_status(*database.own_objects);
  (full ? print_in_full : print_in_brief)(database, config);
  for (const std::string& note : database.notes) print_line("Note: " + note + ".", Colour::dim);
  if (database.tables.empty()) {
    print_line(config.patterns.empty() ? "Nothing is declared; ebbkeep import prints a configuration to start from."
                                       : "No table matches a pattern yet.");
  } else if (!arguments.table) {
    print_summary(database);
  }
}

}  // namespace

Exit status_command(Invocation& invocation) {
  invocation.require_declared_name();
  Session& session = invocation.read();
  const DatabaseStatus database = read_status(session, invocation.arguments.table);
  if (invocation.arguments.json) {
    print_json(database_json(database));
  } else {
    print_status(database, session.config, invocation.arguments);
  }
  return database.blocked() ? Exit::failure : Exit::success;
}

Command describe_status() {
  return {.name = "status",
          .summary = "Show each table's mechanism, size, policies, backlog and drift",
          .flags = {table_option(), {"--all", &Arguments::all, "Show every table in full, however many there are"}},
          .examples = {{"ebbkeep status", "See which tables need attention"},
                       {"ebbkeep status --table events", "See how one table is ageing"}},
          .run = status_command};
}

}  // namespace ebbkeep
