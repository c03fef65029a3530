#include "drivers/history/history.h"

#include <deque>
#include <utility>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/catalog/inspect.h"
#include "drivers/state/schema.h"

namespace ebbkeep {
namespace {

constexpr std::size_t latest_shown = 50;

Instant since_argument(const std::string& text, Instant now) {
  if (const std::optional<Instant> time = parse_time(text)) return *time;
  try {
    return now - parse_interval(text.ends_with(" ago") ? text.substr(0, text.size() - 4) : text);
  } catch (const std::invalid_argument&) {
    throw UsageError("--since " + text + R"( is not a time; write 2026-03-01, "2026-03-01 12:00" or "2 hours")");
  }
}

Json entry_json(const HistoryEntry& entry) {
  const RunChanges& changes = entry.changes;
  Json json{{"table", entry.name.empty() ? Json() : Json(entry.name)},
            {"task", entry.task},
            {"started_at", format_instant(entry.started_at)},
            {"finished_at", format_instant(entry.finished_at)},
            {"outcome", entry.outcome},
            {"summary", or_null(entry.summary)},
            {"user", entry.os_user},
            {"database_user", entry.db_user},
            {"command", entry.command}};
  if (changes.cutoff) {
    Json others = Json::array();
    for (const OtherRows& rows : changes.other_tables) {
      others.push_back(
          {{"table", rows.table}, {"deleted_rows", rows.deleted_rows}, {"updated_rows", rows.updated_rows}});
    }
    json.update({{"cutoff", or_null(changes.cutoff)},
                 {"deleted_rows", changes.deleted_rows},
                 {"estimated", changes.estimated},
                 {"other_tables", others}});
  }
  if (changes.cutoff || !changes.dropped.empty()) json["dropped"] = changes.dropped;
  if (changes.written_rows > 0) json["written_rows"] = changes.written_rows;
  return json;
}

/// The history may be too long to hold, so the document is printed entry by entry.
void print_document(Session& session, const Server& server, const HistoryFilter& filter) {
  constexpr std::string_view opening = "{\"runs\": [";
  bool first = true;
  read_history(session, server, filter, [&](const HistoryEntry& entry) {
    print_raw(fmt::format("{}\n  {}", std::exchange(first, false) ? opening : ",",
                          entry_json(entry).dump(-1, ' ', false, Json::error_handler_t::replace)));
  });
  print_raw(fmt::format("{}]}}\n", first ? opening : "\n"));
}

std::string what_happened(const HistoryEntry& entry) {
  const RunChanges& changes = entry.changes;
  std::vector<std::string> parts;
  if (entry.summary) {
    parts.push_back(*entry.summary);
  } else {
    const std::string rows = changes.cutoff ? "deleting " + counted(changes.deleted_rows, "row")
                                            : "writing " + counted(changes.written_rows, "row");
    parts.push_back(entry.outcome + " after " + rows);
  }
  if (changes.cutoff)
    parts.push_back("cutoff " + format_instant(std::chrono::floor<std::chrono::seconds>(*changes.cutoff)));
  for (const OtherRows& rows : changes.other_tables) {
    if (rows.deleted_rows > 0) parts.push_back(counted(rows.deleted_rows, "row") + " deleted from " + rows.table);
    if (rows.updated_rows > 0) parts.push_back(counted(rows.updated_rows, "row") + " updated in " + rows.table);
  }
  return join(parts, "; ");
}

TableLine entry_line(const HistoryEntry& entry) {
  const std::string by = entry.os_user + (entry.command == "run" ? " (daemon)" : "");
  return {{format_instant(std::chrono::floor<std::chrono::seconds>(entry.started_at)),
           entry.name.empty() ? "(all)" : entry.name, entry.task, what_happened(entry) + "; by " + by},
          entry.outcome == "success" ? Colour::none : Colour::yellow};
}

void print_text(Session& session, const Server& server, const HistoryFilter& filter) {
  std::deque<TableLine> lines;
  std::int64_t left_out = 0;
  read_history(session, server, filter, [&](const HistoryEntry& entry) {
    lines.push_back(entry_line(entry));
    if (filter.since || lines.size() <= latest_shown) return;
    lines.pop_front();
    ++left_out;
  });
  if (lines.empty()) print_line("Nothing is in the history.");
  if (left_out > 0)
    print_line(fmt::format("{} earlier; see them with --since TIME.", format_count(left_out)), Colour::dim);
  print_table({lines.begin(), lines.end()}, "llll");
}

Exit history_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  Session& session = invocation.read();
  const Server server = inspect_server(session);
  HistoryFilter filter{.name = arguments.table};
  if (arguments.since) filter.since = since_argument(*arguments.since, server.now);
  if (server.format == current_format && !server.read_only) {
    // An auditor's role may read the history without being allowed to add to it.
    const auto failure = failure_of([&] { notice_native_drops(session, server); });
    if (failure && failure->fault != Fault::privilege) throw std::runtime_error(failure->message);
  }
  arguments.json ? print_document(session, server, filter) : print_text(session, server, filter);
  return Exit::success;
}

}  // namespace

Command describe_history() {
  return {.name = "history",
          .summary = "List what was deleted and changed, when, and by whom",
          .flags = {{"--table", &Arguments::table, "Only this table, which need no longer be declared", "TABLE"},
                    {"--since", &Arguments::since, "Only from this time in UTC, or from this long ago", "TIME"}},
          .examples = {{"ebbkeep history --table events --since '2 days'", "See what happened to a table lately"},
                       {"ebbkeep history --since 2026-01-01 --json", "Export the record for an audit"}},
          .run = history_command};
}

}  // namespace ebbkeep
