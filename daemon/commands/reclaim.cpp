#include "drivers/online/reclaim.h"
#include "drivers/archive/archive_run.h"
#include "drivers/queue/drain.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/catalog/inspect.h"
#include "drivers/ensure/ensure.h"

namespace ebbkeep {
namespace {

/// The declared table that the name points to, however it is spelt; else the table with an empty declaration.
Table find_table(Session& session, const Catalog& catalog, const std::string& name) {
  if (const Table* declared = catalog.table(name)) return *declared;
  Relation relation = observe(session, catalog.server, {session.locate(name)}).at(0);
  const auto same =
      std::ranges::find(catalog.tables, relation.name, [](const Table& each) { return each.relation.name; });
  return same != catalog.tables.end() ? *same : Table{.declared = {.name = name}, .relation = std::move(relation)};
}

/// Puts the declared retention in force, as far as `purge` would.
void apply_retention(Session& session, const std::string& name) {
  const Authority authority{
      Risk::attended, Conversion::never, false, {StepKind::stop_job, StepKind::record, StepKind::retention}};
  ensure(session, authority, Counting::cheap, name);
}

std::string outcome(const ReclaimPart& part, bool dry_run) {
  if (part.rebuilt) return "rebuilt";
  if (!part.chosen) return "skipped";
  if (!part.obstacles.empty()) return "refused";
  return dry_run ? "planned" : "unfinished";
}

void print_document(const Arguments& arguments, const Reclaim& plan) {
  Json parts = Json::array();
  for (const ReclaimPart& part : plan.parts) {
    parts.push_back({{"name", to_string(part.space.name)},
                     {"dependent", part.dependent},
                     {"bytes_before", part.space.bytes},
                     {"estimated_bytes_after", part.space.compact.bytes},
                     {"outcome", outcome(part, arguments.dry_run)},
                     {"problems", part.obstacles}});
  }
  print_json({{"ok", plan.problems.empty()},
              {"table", arguments.table.value()},
              {"dry_run", arguments.dry_run},
              {"in_place", plan.in_place},
              {"bytes_before", plan.bytes_before},
              {"bytes_after", plan.bytes_after},
              {"needed_bytes", plan.needed_bytes},
              {"deleted_rows", plan.deleted_rows},
              {"purges_first", or_null(plan.purges_first)},
              {"parts", parts},
              {"problems", plan.problems}});
}

std::string describe_method(const Reclaim& plan) {
  const std::string rebuild =
      plan.in_place ? "rebuild it under a lock that stops the application" : "rebuild it online";
  if (!plan.expires) return "would delete nothing, and " + rebuild;
  if (plan.purges_first) return fmt::format("would purge first, because {}, and then {}", *plan.purges_first, rebuild);
  return "would copy only the rows that stay, and swap the copy in";
}

/// The partitions and dependents, where there are any.
void print_parts(const Reclaim& plan, bool dry_run) {
  if (plan.parts.size() < 2) return;
  std::vector<TableLine> lines;
  for (const ReclaimPart& part : plan.parts) {
    if (!part.chosen) continue;
    const std::string reason =
        part.dependent && !part.obstacles.empty() ? ": " + to_string(part.obstacles.front()) : "";
    lines.push_back({{"  " + to_string(part.space.name), format_bytes(part.space.bytes), "to about",
                      format_bytes(part.space.compact.bytes), outcome(part, dry_run) + reason},
                     part.obstacles.empty() ? Colour::none : Colour::yellow});
  }
  print_table(lines, "lrlrl");
  const std::int64_t skipped = std::ssize(plan.parts) - std::ssize(lines);
  if (skipped > 0) print_line(fmt::format("  {} skipped, with little to gain", format_count(skipped)), Colour::dim);
}

void print_text(const Arguments& arguments, const Reclaim& plan, bool ran) {
  const std::string& name = arguments.table.value();
  const std::string before = format_bytes(plan.bytes_before);
  const std::string after = format_bytes(plan.bytes_after);
  if (ran) {
    print_line(fmt::format("{}: {} before, {} after{}", name, before, after,
                           plan.expires ? "; removed " + counted(plan.deleted_rows, "expired row") : ""),
               Colour::bold);
    print_parts(plan, false);
  } else if (arguments.dry_run && !plan.parts.empty()) {
    print_line(fmt::format("{}: {} now, about {} afterwards", name, before, after), Colour::bold);
    print_line("  " + describe_method(plan));
    print_line(
        fmt::format("  needs about {} of free disk, besides the server's logs", format_bytes(plan.needed_bytes)));
    print_parts(plan, true);
  }
  for (const Problem& problem : plan.problems) {
    print_line(fmt::format("{}: {}: {}", name, ran ? "failed" : "refused", to_string(problem)), Colour::red);
  }
}

Exit reclaim_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  Session& session = arguments.dry_run ? invocation.read() : invocation.write();
  Catalog catalog = inspect(session);
  Table table = find_table(session, catalog, arguments.table.value());
  if (!table.relation.exists()) invocation.require_declared_table();
  Reclaim plan = plan_reclaim(session, catalog, table, arguments.in_place);

  const bool runs = !arguments.dry_run && plan.problems.empty();
  if (runs) {
    clean_up_interrupted_reclaims(session, catalog.server);
    if (plan.expires) {
      apply_retention(session, table.declared.name);
      catalog = inspect(session);
      table = find_table(session, catalog, table.declared.name);
    }
    ProgressBar bar;
    reclaim(session, catalog, table, plan, {.export_expired = archive::archive_expired, .drain_expired = drain_expired},
            bar.callback());
  }
  arguments.json ? print_document(arguments, plan) : print_text(arguments, plan, runs);
  return plan.problems.empty() ? Exit::success : Exit::failure;
}

}  // namespace

Command describe_reclaim() {
  return {.name = "reclaim",
          .summary = "Shrink a table's files to what its surviving rows need",
          .flags = {table_operand(),
                    {"--dry-run", &Arguments::dry_run, "Show the sizes and the free disk needed, and change nothing"},
                    {"--in-place", &Arguments::in_place, "Rebuild under a lock that stops the application"}},
          .examples = {{"ebbkeep reclaim events --dry-run", "See how much disk would come back"},
                       {"ebbkeep reclaim events", "Give it back while the application keeps working"}},
          .run = reclaim_command};
}

}  // namespace ebbkeep
