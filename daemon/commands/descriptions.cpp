#include "daemon/commands/command.h"

namespace ebbkeep {

// Each gives way to the function of the same name in its command's file.

[[gnu::weak]] Command describe_ensure() {
  return {.name = "ensure",
          .summary = "Bring the database in line with the configuration",
          .flags = {{"--dry-run", &Arguments::dry_run, "Show the plan and change nothing"},
                    {.name = "--sql",
                     .target = &Arguments::sql,
                     .help = "With --dry-run, show the SQL that would run",
                     .needs = "--dry-run"},
                    {"--fix", &Arguments::fix, "Also apply steps that expire rows sooner than the policy in force"},
                    {.name = "--in-place",
                     .target = &Arguments::in_place,
                     .help = "Convert tables of any size, locking each throughout",
                     .group = "conversion"},
                    {.name = "--online",
                     .target = &Arguments::online,
                     .help = "Convert tables while the application keeps using them",
                     .group = "conversion"},
                    {"--detailed-exitcode", &Arguments::detailed_exitcode, "Exit 2 when changes are pending"},
                    table_option()},
          .examples = {{"ebbkeep ensure --dry-run", "See the plan"},
                       {"ebbkeep ensure --fix --table events", "Accept a shorter retention for one table"}},
          .run = ensure_command};
}

[[gnu::weak]] Command describe_purge() {
  return {.name = "purge",
          .summary = "Delete expired rows now",
          .flags = {{"--dry-run", &Arguments::dry_run, "Show what would go and change nothing"},
                    {"--all", &Arguments::all, "Go on until nothing deletable is left"},
                    table_option()},
          .examples = {{"ebbkeep purge --dry-run", "Count the expired rows"},
                       {"ebbkeep purge --all --table events", "Clear one table's whole backlog"}},
          .run = purge_command};
}

[[gnu::weak]] Command describe_write() {
  return {.name = "write",
          .summary = "Write JSON Lines to a table, queueing late rows",
          .flags = {table_operand(), {"FILE", &Arguments::file, "The input; standard input when omitted"}},
          .examples = {{"ebbkeep write readings backfill.jsonl", "Load a file with one JSON object on each line"}},
          .run = write_command};
}

[[gnu::weak]] Command describe_drain() {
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

[[gnu::weak]] Command describe_refresh() {
  return {.name = "refresh",
          .summary = "Refresh aggregates now",
          .flags = {{"--view", &Arguments::view, "Only this aggregate", "VIEW"},
                    {"--from", &Arguments::from, "Start of the window to refresh", "TIME", "--to"},
                    {"--to", &Arguments::to, "End of the window to refresh", "TIME", "--from"}},
          .examples = {{"ebbkeep refresh --view hourly --from 2026-03-01 --to 2026-03-08",
                        "Recompute one week of one aggregate"}},
          .run = refresh_command};
}

[[gnu::weak]] Command describe_status() {
  return {.name = "status",
          .summary = "Show each table's mechanism, size, policies, backlog and drift",
          .flags = {table_option()},
          .examples = {{"ebbkeep status --table events", "See how one table is ageing"}},
          .run = status_command};
}

[[gnu::weak]] Command describe_doctor() {
  return {.name = "doctor",
          .summary = "Find what is wrong or about to be, with remedies",
          .examples = {{"ebbkeep --url postgresql:///app doctor", "Examine a database, with no configuration"}},
          .run = doctor_command};
}

[[gnu::weak]] Command describe_import() {
  return {.name = "import",
          .summary = "Print a configuration that describes the database as it is",
          .examples = {{"ebbkeep --url postgresql:///app import > ebbkeep.toml", "Write a first configuration"}},
          .run = import_command};
}

[[gnu::weak]] Command describe_advise() {
  return {.name = "advise",
          .summary = "Measure compression layouts on a sample",
          .flags = {table_operand(),
                    {"--segmentby", &Arguments::segmentby, "Also measure this comma-separated list; may be repeated",
                     "COLS"}},
          .examples = {{"ebbkeep advise readings --segmentby site,device",
                        "Compare a layout of your own with the usual candidates"}},
          .run = advise_command};
}

[[gnu::weak]] Command describe_recompress() {
  return {
      .name = "recompress",
      .summary = "Adopt the declared compression layout",
      .flags = {table_operand(),
                {"--dry-run", &Arguments::dry_run, "Show what would be rewritten and change nothing"},
                {"--new-only", &Arguments::new_only, "Set the layout, but leave old chunks as they are"}},
      .examples = {{"ebbkeep recompress readings --dry-run", "See the chunks to rewrite and the disk space needed"}},
      .run = recompress_command};
}

[[gnu::weak]] Command describe_cleanup() {
  return {.name = "cleanup",
          .summary = "Abandon an online conversion, or drop the old table that one kept",
          .flags = {table_operand()},
          .examples = {{"ebbkeep cleanup readings", "Drop the old table once you trust the converted one"}},
          .run = cleanup_command};
}

}  // namespace ebbkeep
