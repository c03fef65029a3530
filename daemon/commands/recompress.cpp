#include <algorithm>

#include <fmt/core.h>

#include "core/model/layout.h"
#include "core/text/text.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/catalog/inspect.h"
#include "drivers/compression/compression.h"

namespace ebbkeep {
namespace {

void print_plan(const Arguments& arguments, const Recompression& plan) {
  const std::string_view verb = !plan.changes_layout ? "has" : arguments.dry_run ? "would get" : "now has";
  print_line(fmt::format("{}: {} {}", arguments.table.value(), verb, describe(plan.layout)), Colour::bold);
  const std::string chunks = counted(std::ssize(plan.chunks), "chunk");
  if (plan.chunks.empty()) return print_line("No compressed chunk has another layout.");
  if (arguments.new_only) return print_line("Left in another layout: " + chunks + ".");
  std::int64_t bytes = 0;
  for (const StaleChunk& chunk : plan.chunks) bytes += chunk.bytes;
  print_line(fmt::format("To rewrite: {} ({}), one at a time. Disk headroom needed: {}.", chunks, format_bytes(bytes),
                         format_bytes(plan.headroom())));
}

void print_document(const Arguments& arguments, const Recompression& plan, bool ok) {
  Json chunks = Json::array();
  for (const StaleChunk& chunk : plan.chunks) {
    chunks.push_back({{"name", chunk.name},
                      {"bytes", chunk.bytes},
                      {"uncompressed_bytes", chunk.uncompressed_bytes},
                      {"rewritten", chunk.rewritten},
                      {"error", or_null(chunk.error)}});
  }
  print_json({{"ok", ok},
              {"table", arguments.table.value()},
              {"dry_run", arguments.dry_run},
              {"segmentby", plan.layout.segmentby ? Json(format_columns(*plan.layout.segmentby)) : Json()},
              {"orderby", plan.layout.orderby ? Json(format_order(*plan.layout.orderby)) : Json()},
              {"changes_layout", plan.changes_layout},
              {"headroom_bytes", arguments.new_only ? 0 : plan.headroom()},
              {"rewritten_chunks", std::ranges::count_if(plan.chunks, &StaleChunk::rewritten)},
              {"chunks", chunks}});
}

}  // namespace

Exit recompress_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  invocation.require_declared_table();
  Session& session = arguments.dry_run ? invocation.read() : invocation.write();
  const Catalog catalog = inspect(session, arguments.table);
  const Table& table = catalog.tables.at(0);
  Recompression plan = plan_recompression(session, catalog.server, table);

  if (!arguments.dry_run) set_layout(session, table, plan);
  if (!arguments.json) print_plan(arguments, plan);
  const bool rewrites = !arguments.dry_run && !arguments.new_only && !plan.chunks.empty();
  if (rewrites) rewrite_chunks(session, catalog.server, table, plan, ProgressBar().callback());

  const bool ok = std::ranges::none_of(plan.chunks, [](const StaleChunk& chunk) { return chunk.error.has_value(); });
  if (arguments.json) {
    print_document(arguments, plan, ok);
  } else if (rewrites) {
    for (const StaleChunk& chunk : plan.chunks) {
      if (chunk.error) print_line(chunk.name + ": not rewritten: " + *chunk.error, Colour::red);
    }
    print_line(fmt::format("Rewrote {}.{}",
                           counted(std::ranges::count_if(plan.chunks, &StaleChunk::rewritten), "chunk"),
                           ok ? "" : " Run recompress again for the rest."));
  }
  return ok ? Exit::success : Exit::failure;
}

Command describe_recompress() {
  return {
      .name = "recompress",
      .summary = "Adopt the declared compression layout",
      .flags = {table_operand(),
                {"--dry-run", &Arguments::dry_run, "Show what would be rewritten and change nothing"},
                {"--new-only", &Arguments::new_only, "Set the layout, but leave old chunks as they are"}},
      .examples = {{"ebbkeep recompress readings --dry-run", "See the chunks to rewrite and the disk space needed"}},
      .run = recompress_command};
}

}  // namespace ebbkeep
