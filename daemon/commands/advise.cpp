#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "core/model/layout.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/compression/compression.h"

namespace ebbkeep {
namespace {

std::vector<std::vector<std::string>> given_lists(const Arguments& arguments) {
  std::vector<std::vector<std::string>> lists;
  for (const std::string& text : arguments.segmentby) {
    try {
      lists.push_back(parse_columns(text));
    } catch (const std::invalid_argument& error) {
      throw UsageError(fmt::format("--segmentby {}: {}", shell_word(text), error.what()));
    }
  }
  return lists;
}

/// TOML reads strings as JSON writes them.
std::string toml_for(const Invocation& invocation, const Advice& advice, const Layout& layout) {
  const std::string& name = invocation.arguments.table.value();
  std::string toml = fmt::format("[tables.{}]\n", Json(name).dump());
  if (invocation.loaded.config.table(name) == nullptr)
    toml += "time_column = " + Json(advice.time_column).dump() + "\n";
  return fmt::format("{}segmentby = {}\norderby = {}\n", toml, Json(format_columns(layout.segmentby.value())).dump(),
                     Json(format_order(layout.orderby.value())).dump());
}

Json trial_json(const Advice& advice, const Trial& trial) {
  Json lookups = Json::object();
  for (std::size_t i = 0; i < advice.lookups.size(); ++i) {
    lookups[advice.lookups[i]] = or_null(std::optional(trial.lookups.at(i)));
  }
  return {{"origin", trial.origin},
          {"segmentby", format_columns(trial.layout.segmentby.value())},
          {"orderby", format_order(trial.layout.orderby.value())},
          {"verdict", to_string(trial.verdict)},
          {"ratio", std::round(trial.ratio * 100) / 100},
          {"stored_bytes", trial.stored_bytes},
          {"rows_per_batch", std::round(trial.rows_per_batch * 10) / 10},
          {"compress_seconds", or_null(std::optional(trial.compress_time))},
          {"lookup_seconds", lookups}};
}

void print_trials(const Advice& advice) {
  std::vector<TableLine> lines{{{"segmentby", "orderby", "ratio", "stored", "batch", "compress"}, Colour::bold}};
  for (const std::string& column : advice.lookups) {
    lines[0].cells.push_back(column == advice.time_column ? "recent" : "by " + column);
  }
  lines[0].cells.emplace_back("verdict");
  for (const Trial& trial : advice.trials) {
    const std::string segmentby = format_columns(trial.layout.segmentby.value());
    TableLine& line = lines.emplace_back(
        TableLine{{segmentby.empty() ? "(none)" : segmentby, format_order(trial.layout.orderby.value()),
                   fmt::format("{:.2f}", trial.ratio), format_bytes(trial.stored_bytes),
                   fmt::format("{:.0f}", trial.rows_per_batch), format_duration(trial.compress_time)},
                  trial.verdict == Verdict::best    ? Colour::green
                  : trial.verdict == Verdict::grows ? Colour::red
                                                    : Colour::none});
    for (const Duration lookup : trial.lookups) {
      line.cells.push_back(fmt::format("{:.2f} ms", std::chrono::duration<double, std::milli>(lookup).count()));
    }
    line.cells.push_back(std::string(to_string(trial.verdict)) +
                         (trial.origin == "candidate" ? "" : ", " + trial.origin));
  }
  print_table(lines, "llrrrr" + std::string(advice.lookups.size(), 'r') + "l");
}

}  // namespace

Exit advise_command(Invocation& invocation) {
  const std::string& name = invocation.arguments.table.value();
  const auto given = given_lists(invocation.arguments);
  Advice advice = advise(invocation.write(), name, given, ProgressBar().callback());
  std::ranges::stable_sort(advice.trials, {},
                           [](const Trial& trial) { return std::pair(trial.verdict, -trial.ratio); });
  const Trial& first = advice.trials.front();
  const auto toml =
      first.verdict == Verdict::best ? std::optional(toml_for(invocation, advice, first.layout)) : std::nullopt;

  if (invocation.arguments.json) {
    Json layouts = Json::array();
    for (const Trial& trial : advice.trials) layouts.push_back(trial_json(advice, trial));
    print_json({{"ok", true},
                {"table", name},
                {"time_column", advice.time_column},
                {"uncompressed_bytes", advice.bytes},
                {"chunks", advice.chunks},
                {"sampled_chunks", advice.sampled_chunks},
                {"rows_per_chunk", advice.chunk_rows},
                {"layouts", layouts},
                {"toml", or_null(toml)}});
    return Exit::success;
  }
  print_line(fmt::format("{}: {} uncompressed; sampled {} of {}, of about {}", name, format_bytes(advice.bytes),
                         advice.sampled_chunks, counted(advice.chunks, "chunk"), counted(advice.chunk_rows, "row")));
  print_line();
  print_trials(advice);
  print_line();
  print_line("Sizes and compression times are predicted for the whole table. Lookups are timed on the sample.",
             Colour::dim);
  print_line();
  if (toml) {
    print_raw(*toml);
  } else {
    print_line("No layout makes this table smaller. A longer chunk_interval puts more rows into each batch.");
  }
  return Exit::success;
}

Command describe_advise() {
  return {.name = "advise",
          .summary = "Measure compression layouts on a sample",
          .flags = {table_operand(),
                    {"--segmentby", &Arguments::segmentby, "Also measure this comma-separated list; may be repeated",
                     "COLS"}},
          .examples = {{"ebbkeep advise readings --segmentby site,device",
                        "Compare a layout of your own with the usual candidates"}},
          .run = advise_command};
}

}  // namespace ebbkeep
