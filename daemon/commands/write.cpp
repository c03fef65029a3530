#include "drivers/queue/write.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/ensure/install.h"

namespace ebbkeep {
namespace {

std::string what_was_committed(const WriteReport& report) {
  std::string text = report.committed_line == 0 ? "no line was committed"
                                                : fmt::format("line {} was the last committed", report.committed_line);
  if (report.unsure_line) {
    text += fmt::format(", unless lines {} to {} all were", report.committed_line + 1, *report.unsure_line);
  }
  return text;
}

}  // namespace

Exit write_command(Invocation& invocation) {
  invocation.require_declared_table();
  const std::string& name = invocation.arguments.table.value();
  Session& session = invocation.write();
  JsonLines lines(invocation.arguments.file, session.stop);
  const Catalog catalog = recorded_catalog(session, name);

  WriteReport report;
  {
    ProgressBar bar;
    report = write_lines(session, catalog, *catalog.table(name), lines, invocation.arguments.zone, bar.callback());
  }
  if (invocation.arguments.json) {
    print_json({{"table", name},
                {"written", report.written_rows},
                {"queued", report.queued_rows},
                {"skipped", report.skipped_rows},
                {"last_committed_line", report.committed_line},
                {"maybe_committed_line", or_null(report.unsure_line)},
                {"failed_line", or_null(report.bad_line)},
                {"uncounted", report.uncounted},
                {"error", or_null(report.error)}});
  } else {
    print_line(fmt::format(
        "{}: wrote {}, queued {}{}", name, counted(report.written_rows, "row"), format_count(report.queued_rows),
        report.skipped_rows > 0 ? fmt::format(", {} skipped by a trigger", format_count(report.skipped_rows)) : ""));
  }
  for (const std::string& note : report.uncounted) print_diagnostic(note);
  if (!report.error) return Exit::success;
  print_diagnostic(fmt::format("{}: {}{}; {}", name, report.bad_line ? fmt::format("line {}: ", *report.bad_line) : "",
                               *report.error, what_was_committed(report)));
  return Exit::failure;
}

Command describe_write() {
  return {.name = "write",
          .summary = "Write JSON Lines to a table, queueing late rows",
          .flags = {table_operand(), {"FILE", &Arguments::file, "The input; standard input when omitted"}},
          .examples = {{"ebbkeep write readings backfill.jsonl", "Load a file with one JSON object on each line"}},
          .run = write_command};
}

}  // namespace ebbkeep
