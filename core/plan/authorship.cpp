#include "core/plan/authorship.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/model/expiry.h"
#include "core/model/layout.h"

namespace ebbkeep {
namespace {

constexpr std::size_t remembered_authors = 32;

std::string text_of(const std::optional<Interval>& interval) {
  return interval ? to_string(*interval) : "-";
}

}  // namespace

// FNV-1a: unlike std::hash, it is the same in every release.
std::string fingerprint(std::string_view canonical_text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : canonical_text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

std::string fingerprint(const TableDeclaration& declaration) {
  const Expiry& expiry = declaration.expiry;
  const WriteRule& writes = declaration.writes;
  // Keys that a declaration does not use add nothing, so that a stored fingerprint stays good.
  std::string rare_keys = describe_row_keys(expiry);
  if (declaration.partition_interval) {
    rare_keys += fmt::format("\n{}\n{}\n{}", text_of(declaration.partition_interval),
                             declaration.partition_by.value_or("-"), declaration.partitions_ahead);
  }
  return fingerprint(rare_keys + fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}", declaration.name,
                                             expiry.time.column, expiry.time.unit ? to_string(*expiry.time.unit) : "-",
                                             expiry.time.zone.value_or("-"), text_of(expiry.retention),
                                             expiry.keep_where.value_or("-"), expiry.archive_to.value_or("-"),
                                             declaration.says_forever, text_of(declaration.chunk_interval),
                                             text_of(declaration.compress_after), declaration.says_never,
                                             writes.deferred, format_columns(writes.conflict),
                                             writes.conflict_update ? format_columns(*writes.conflict_update) : "-"));
}

bool superseded(const Record& record, const std::string& mine, const Config& config, const Server& server) {
  if (record.author == mine) return false;
  if (record.origin == config.origin) return record.applied_at > server.now - (server.seen_at - config.loaded_at);
  return std::find(record.former_authors.begin(), record.former_authors.end(), mine) != record.former_authors.end();
}

void mark_superseded(Plan& plan, const Record& record, const std::string& mine, const Config& config,
                     const Server& server) {
  plan.superseded = !plan.steps.empty() && superseded(record, mine, config, server);
  if (!plan.superseded) return;
  plan.notes.push_back(
      fmt::format("this declaration was superseded by one from {}; only ebbkeep ensure puts it back", record.origin));
}

void sign(Record& record, const std::string& mine, const Config& config) {
  if (record.author == mine) return;
  std::vector<std::string>& former = record.former_authors;
  std::erase(former, mine);
  if (!record.author.empty()) former.push_back(record.author);
  if (former.size() > remembered_authors) former.erase(former.begin());
  record.author = mine;
  record.origin = config.origin;
}

}  // namespace ebbkeep
