#include "drivers/archive/restore.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/aggregates/aggregates.h"

namespace ebbkeep {
namespace {

std::optional<archive::Day> day_argument(const std::string& flag, const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  const std::optional<Instant> time = parse_time(*text);
  const archive::Day day = std::chrono::floor<std::chrono::days>(time.value_or(Instant{}));
  if (time != day)
    throw UsageError(
        fmt::format("{} {} is not a day; archives hold whole days in UTC, so write 2025-01-31", flag, *text));
  return day;
}

archive::Location archive_of(const Invocation& invocation) {
  invocation.require_declared_table();
  const TableDeclaration& table = *invocation.loaded.config.table(invocation.arguments.table.value());
  if (!is_file_archive(table.expiry.archive_to.value_or(""))) {
    throw UsageError(table.name + " is not archived to files; its archive_to must start with file:// or s3://");
  }
  return archive::locate_archive(table.expiry.archive_to.value(), table.name);
}

void print_text(const Arguments& arguments, const archive::RestoreReport& report) {
  const std::string amount = fmt::format("{} {} {}", counted(report.rows, "row"), arguments.verify ? "in" : "from",
                                         counted(report.files, "file"));
  if (report.files == 0 && report.errors.empty()) {
    print_line("The archive has no file for those days.");
  } else if (arguments.verify) {
    print_line(fmt::format("{}: verified {}", *arguments.table, amount));
  } else {
    print_line(fmt::format("{}: restored {} into {}{}", *arguments.table, amount,
                           report.created ? "the new table " : "", *arguments.into));
  }
  if (report.earlier_rows > 0)
    print_line(fmt::format("  # an earlier run had restored {}", counted(report.earlier_rows, "row")));
  for (const std::string& note : report.notes) print_line("  # " + note);
  for (const std::string& error : report.errors) print_diagnostic(error);
  if (report.shortfall) print_diagnostic(*report.shortfall);
  if (!report.errors.empty())
    print_diagnostic(fmt::format("{} could not be {}", counted(std::ssize(report.errors), "file"),
                                 arguments.verify ? "verified" : "restored"));
}

Exit restore_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  if (!arguments.into && !arguments.verify)
    throw UsageError("name the table to restore into with --into, or only check with --verify");
  const std::optional<archive::Day> from = day_argument("--from", arguments.from);
  const std::optional<archive::Day> to = day_argument("--to", arguments.to);
  if (to && from >= to) throw UsageError("--from must be earlier than --to, which is the first day to leave out");
  const archive::Location location = archive_of(invocation);
  const auto store = archive::open_store(location, invocation.loaded.config.s3, invocation.stop());

  archive::RestoreReport report;
  {
    ProgressBar progress;
    if (!arguments.verify) archive::publish_for_restore(invocation.write(), *arguments.table);
    std::vector<archive::Manifest> files = archive::find_files(*store, from, to, report);
    if (arguments.database || !arguments.verify) archive::choose_database(files, arguments.database);
    if (arguments.verify) {
      archive::verify(*store, files, invocation.stop(), progress.callback(), report);
    } else {
      archive::restore(invocation.write(), *store, files, *arguments.table, *arguments.into, progress.callback(),
                       report);
    }
  }
  if (arguments.json) {
    print_json({{"ok", report.ok()},
                {"table", *arguments.table},
                {"archive", location.url()},
                {"into", arguments.verify ? Json() : Json(*arguments.into)},
                {"created", report.created},
                {"files", report.files},
                {"rows", report.rows},
                {"earlier_rows", report.earlier_rows},
                {"errors", report.errors},
                {"shortfall", or_null(report.shortfall)},
                {"notes", report.notes}});
  } else {
    print_text(arguments, report);
  }
  return report.ok() ? Exit::success : Exit::failure;
}

}  // namespace

Command describe_restore() {
  return {.name = "restore",
          .summary = "Load archived rows into a table, or check an archive",
          .flags = {table_operand(),
                    {"--from", &Arguments::from, "The first day, in UTC", "DAY"},
                    {"--to", &Arguments::to, "The first day to leave out", "DAY"},
                    {"--into", &Arguments::into, "The table to load, which is created if missing", "TABLE"},
                    {"--database", &Arguments::database, "Only the files that were archived from it", "NAME"},
                    {"--verify", &Arguments::verify, "Only compare the files with their manifests"}},
          .examples = {{"ebbkeep restore audit --from 2025-01-01 --to 2025-02-01 --into audit_january",
                        "Bring one month back"},
                       {"ebbkeep restore audit --verify", "Check every file"}},
          .run = restore_command};
}

}  // namespace ebbkeep
