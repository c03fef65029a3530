#include "drivers/queue/drain.h"

#include <algorithm>
#include <atomic>
#include <cstdio>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/ensure/install.h"
#include "drivers/queue/queue.h"
#include "drivers/queue/superseded.h"

namespace ebbkeep {
namespace {

bool is_drained(const Config& config, const std::string& name) {
  const TableDeclaration* declared = config.table(name);
  return declared != nullptr && declared->writes.deferred;
}

std::vector<QueueCounts> wanted_counts(Session& session, const std::optional<std::string>& table,
                                       Counted wanted = Counted::pending_and_failed) {
  std::vector<QueueCounts> counts = count_queue(session, wanted);
  std::erase_if(counts, [&](const QueueCounts& each) { return table && each.table != *table; });
  return counts;
}

/// `--table` may also name a table that only the queue knows.
void require_known_table(const Invocation& invocation, Session& session) {
  const auto& table = invocation.arguments.table;
  if (!table || session.config.table(*table) != nullptr) return;
  if (wanted_counts(session, table).empty()) invocation.require_declared_table();
}

Json counts_json(const Config& config, const QueueCounts& counts) {
  return {{"table", counts.table},
          {"pending", counts.pending},
          {"failed", counts.failed},
          {"oldest_queued_at", or_null(counts.oldest)},
          {"drained", is_drained(config, counts.table)}};
}

Exit show_status(const Arguments& arguments, Session& session) {
  const std::vector<QueueCounts> counts = wanted_counts(session, arguments.table);
  Json tables = Json::array();
  std::vector<TableLine> lines{{{"table", "pending", "failed", "oldest queued", ""}, Colour::bold}};
  for (const QueueCounts& each : counts) {
    tables.push_back(counts_json(session.config, each));
    lines.push_back({{each.table, format_count(each.pending), format_count(each.failed),
                      each.oldest ? format_instant(std::chrono::floor<std::chrono::seconds>(*each.oldest)) : "",
                      is_drained(session.config, each.table) ? "" : "not declared with deferred_writes"}});
  }
  if (arguments.json) {
    print_json({{"tables", tables}});
  } else {
    counts.empty() ? print_line("no rows are queued") : print_table(lines, "lrrll");
  }
  // Before ebbkeep's own tables exist, neither does its queue.
  const Queue queue = find_queue(session);
  if (!queue.problem || session.config.queue.table.starts_with("ebbkeep.")) return Exit::success;
  print_diagnostic(to_string(*queue.problem));
  return Exit::failure;
}

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// The row is passed on as it was stored, since parsing it would round its numbers.
std::string failed_row_json(const FailedRow& row) {
  std::string data = Json::accept(row.data) ? row.data : dump(row.data);
  std::ranges::replace_if(
      data, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return fmt::format(R"({{"id":{},"table":{},"error":{},"superseded":{},"row":{}}})", row.id, dump(row.table),
                     dump(row.error), row.superseded, data);
}

/// Prints JSON Lines, or with `--json` the elements of an array, as they come. Returns how many.
std::int64_t print_failed(const Arguments& arguments, Session& session, Listing listing) {
  std::int64_t count = 0;
  list_failed(session, arguments.table, listing, [&](const std::vector<FailedRow>& page) {
    for (const FailedRow& row : page)
      print_raw((arguments.json && count++ > 0 ? "," : "") + failed_row_json(row) + "\n");
    if (!arguments.json) count += std::ssize(page);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw std::runtime_error("standard output cannot be written; the rows not yet printed stay in the queue");
    }
  });
  return count;
}

/// Runs a listing, within one JSON document that starts with `head` when that is asked for.
Exit show_failed(const Arguments& arguments, Session& session, Listing listing, const std::string& head) {
  if (const auto failure = failure_of([&] { mark_all_superseded(session, arguments.table); })) {
    print_diagnostic("more of these rows may be superseded than are marked so: " + failure->message);
  }
  if (arguments.json) print_raw("{" + head + ":[\n");
  std::optional<std::string> error;
  try {
    const std::int64_t count = print_failed(arguments, session, listing);
    if (listing == Listing::discard) print_diagnostic("discarded " + counted(count, "failed row"));
    if (listing == Listing::superseded && count > 0) {
      print_diagnostic(fmt::format("left {} that a later write has superseded; remove them with --discard-failed",
                                   counted(count, "failed row")));
    }
  } catch (const std::runtime_error& failure) {
    error = failure.what();
    print_diagnostic(*error);
  }
  if (arguments.json) print_raw(fmt::format("],\"error\":{}}}\n", dump(or_null(error))));
  return error ? Exit::failure : Exit::success;
}

Exit retry(const Arguments& arguments, Session& session) {
  std::int64_t retried = 0;
  for (const QueueCounts& counts : wanted_counts(session, arguments.table)) {
    if (counts.failed > 0) retried += retry_failed(session, counts.table);
  }
  if (!arguments.json) print_line(fmt::format("put {} back in the queue", counted(retried, "failed row")));
  return show_failed(arguments, session, Listing::superseded, fmt::format(R"("retried":{},"superseded")", retried));
}

Json report_json(const std::string& table, const DrainReport& report) {
  Json chunks = Json::array();
  for (const ChunkReport& each : report.chunks) {
    chunks.push_back({{"chunk", each.chunk},
                      {"way", to_string(each.strategy)},
                      {"fell_back", each.fell_back},
                      {"touched_share", each.touched_share},
                      {"written", each.written_rows},
                      {"failed", each.failed_rows}});
  }
  return {{"table", table},
          {"written", report.written_rows},
          {"failed", report.failed_rows},
          {"skipped", report.skipped_rows},
          {"chunks", chunks},
          {"untidy_chunks", report.uncompacted_chunks},
          {"uncounted", report.uncounted},
          {"converting", report.converting},
          {"error", or_null(report.error)}};
}

DrainReport drain_all_of(Session& session, const Catalog& catalog, const Table& table) {
  ProgressBar bar;
  std::int64_t backlog = 0;
  if (ProgressBar::shown()) {
    for (const QueueCounts& counts : wanted_counts(session, table.declared.name, Counted::pending))
      backlog = counts.pending;
  }
  std::atomic<std::int64_t> done = 0;
  const OnRows show = [&](std::int64_t rows) { bar.update(table.declared.name, done += rows, backlog); };
  if (backlog > 0) show(0);
  DrainReport total;
  do {
    if (total.hold) Throttle(session).wait(bar.callback());
    // These say how things stand, so only the last round's count.
    total.more = false;
    total.hold.reset();
    total.error.reset();
    total.uncompacted_chunks = 0;
    total.add(drain(session, catalog, table, show));
  } while (total.more || total.hold);
  return total;
}

Exit drain_tables(const Arguments& arguments, Session& session) {
  const Catalog catalog = recorded_catalog(session, arguments.table);
  bool failed = false;
  Json tables = Json::array();
  for (const Table& table : catalog.tables) {
    if (!table.declared.writes.deferred) continue;
    const std::string& name = table.declared.name;
    const DrainReport report = drain_all_of(session, catalog, table);
    failed |= report.error || report.failed_rows > 0;
    tables.push_back(report_json(name, report));
    if (!arguments.json)
      print_line(fmt::format("{}: {}", name, to_string(report)), report.error ? Colour::red : Colour::none);
    if (report.failed_rows > 0)
      print_diagnostic(fmt::format("{}: to see why rows failed, run ebbkeep drain --show-failed", name));
  }
  if (tables.empty() && !arguments.json) print_line("no table to drain is declared with deferred_writes");

  Json undeclared = Json::array();
  for (const QueueCounts& counts : wanted_counts(session, arguments.table, Counted::pending)) {
    if (is_drained(session.config, counts.table)) continue;
    undeclared.push_back(counts_json(session.config, counts));
    print_diagnostic(fmt::format("{}: {} left in the queue; declare the table with deferred_writes = true",
                                 counts.table, counted(counts.pending, "row")));
  }
  if (arguments.json) print_json({{"tables", tables}, {"undeclared", undeclared}});
  return failed ? Exit::failure : Exit::success;
}

}  // namespace

Exit drain_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  Session& session = arguments.status || arguments.show_failed ? invocation.read() : invocation.write();
  require_known_table(invocation, session);
  if (arguments.status) return show_status(arguments, session);
  if (arguments.show_failed) return show_failed(arguments, session, Listing::all, R"("failed")");
  if (arguments.discard_failed) return show_failed(arguments, session, Listing::discard, R"("discarded")");
  if (arguments.retry_failed) return retry(arguments, session);
  return drain_tables(arguments, session);
}

Command describe_drain() {
  return {.name = "drain",
          .summary = "Write the queued late rows, or manage the queue",
          .flags = {{.name = "--status",
                     .target = &Arguments::status,
                     .help = "Show what is waiting and change nothing",
                     .group = "mode"},
                    {.name = "--retry-failed",
                     .target = &Arguments::retry_failed,
                     .help = "Queue the failed rows again",
                     .group = "mode"},
                    {.name = "--show-failed",
                     .target = &Arguments::show_failed,
                     .help = "List the failed rows with their errors",
                     .group = "mode"},
                    {.name = "--discard-failed",
                     .target = &Arguments::discard_failed,
                     .help = "Print the failed rows as JSON Lines, then remove them",
                     .group = "mode"},
                    table_option()},
          .examples = {{"ebbkeep drain --status", "See what is waiting"},
                       {"ebbkeep drain --discard-failed > failed.jsonl",
                        "Take the failed rows out, to correct and write again"}},
          .run = drain_command};
}

}  // namespace ebbkeep
