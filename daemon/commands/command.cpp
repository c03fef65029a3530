#include "daemon/commands/command.h"

#include <algorithm>
#include <array>

#include "drivers/catalog/inspect.h"
#include "drivers/catalog/patterns.h"
#include "drivers/ensure/install.h"
#include "drivers/state/schema.h"
#include "drivers/timescale/native_job_pause.h"

namespace ebbkeep {

Invocation::Invocation(Arguments given, LoadedConfig configuration, std::stop_token stop)
    : arguments(std::move(given)),
      loaded(std::move(configuration)),
      stop_(std::move(stop)),
      spare_(loaded.config.daemon.workers - 1) {
  if (arguments.source.connects && !loaded.config.patterns.empty()) add_matching_tables();
}

void Invocation::add_matching_tables() {
  MatchedConfig matched = match_patterns(read());
  loaded.config = std::move(matched.config);
  // These commands help to find the mistake, or are needed in an incident.
  constexpr std::array<std::string_view, 5> tolerant{"doctor", "import", "pause", "resume", "history"};
  if (matched.ambiguous.empty() || std::ranges::count(tolerant, arguments.command) > 0) return;
  std::vector<std::string> errors;
  errors.reserve(matched.ambiguous.size());
  for (const auto& [name, problem] : matched.ambiguous) errors.push_back(name + ": " + to_string(problem));
  throw ConfigError(errors);
}

Session& Invocation::read() {
  if (!session_) {
    const Config& config = loaded.config;
    connection_ = connect(config.database, config.limits.lock_timeout, stop_);
    session_ = std::make_unique<Session>(Session{*connection_, config, stop_, &spare_, {}, &rate_, arguments.command});
  }
  return *session_;
}

Session& Invocation::primary() {
  Session& session = read();
  if (inspect_server(session).read_only) {
    throw std::runtime_error("the database is a standby or read-only; run this command on the primary");
  }
  return session;
}

Session& Invocation::write() {
  Session& session = primary();
  prepare_schema(session);
  // Without a daemon, this is what restarts native jobs after a pause has run out.
  align_jobs_with_pauses(session, inspect_server(session));
  return session;
}

Session& Invocation::write_records() {
  Session& session = primary();
  if (stored_format(session) != current_format) prepare_schema(session);
  return session;
}

void Invocation::require_declared_table() const {
  const Config& config = loaded.config;
  if (!arguments.table || config.table(*arguments.table) != nullptr) return;
  const bool disabled = std::count(config.disabled_tables.begin(), config.disabled_tables.end(), *arguments.table) > 0;
  throw UsageError(*arguments.table +
                   (disabled ? " has enabled = false" : " is not a declared table; see ebbkeep check --print"));
}

void Invocation::require_declared_name() const {
  if (arguments.table && loaded.config.aggregate(*arguments.table) == nullptr) require_declared_table();
}

Flag table_option() {
  return {"--table", &Arguments::table, "Only this table, as the configuration names it", "TABLE"};
}

Flag table_operand() {
  return {.name = "TABLE",
          .target = &Arguments::table,
          .help = "The table, as the configuration names it",
          .required = true};
}

}  // namespace ebbkeep
