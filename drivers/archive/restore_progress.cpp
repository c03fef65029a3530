#include "drivers/archive/restore_progress.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/state/records.h"

namespace ebbkeep::archive {
namespace {

constexpr std::size_t most_samples = 50;

/// What was restored under one table's name.
struct Progress {
  std::map<std::string, std::int64_t> files;
  std::int64_t rows = 0;
  std::vector<std::vector<std::string>> samples;
};

std::map<QualifiedName, Progress> read_all(Session& session) {
  std::map<QualifiedName, Progress> all;
  for (const Row& row : session.db.rows("SELECT schema_name, table_name, id, restored_rows, sample FROM " +
                                        session.own("restored_files"))) {
    Progress& progress = all[{row["schema_name"].text(), row["table_name"].text()}];
    progress.files[row["id"].text()] = row["restored_rows"].integer();
    progress.rows += row["restored_rows"].integer();
    if (progress.samples.size() < most_samples) progress.samples.push_back(row["sample"].list());
  }
  return all;
}

/// Whether the table has any of the sampled rows. A sample of no columns matches every row.
bool has_sample(Connection& db, const Relation& table, const Progress& progress) {
  std::vector<std::string> rows{"false"};
  for (const std::vector<std::string>& sample : progress.samples) {
    std::vector<std::string> equal{"true"};
    for (std::size_t at = 0; at + 1 < sample.size(); at += 2) {
      const bool present = table.column(sample[at], db.dialect()) != nullptr;
      equal.push_back(present ? fmt::format("{} = {}", db.quote(sample[at]), db.literal(sample[at + 1])) : "false");
    }
    rows.push_back(join(equal, " AND "));
  }
  bool found = false;
  // A column of the same name may have a type that cannot hold the value.
  const std::optional<Failure> failure = failure_of([&] {
    found =
        !db.rows(fmt::format("SELECT 1 FROM {} WHERE {} LIMIT 1", db.quote(table.name), join(rows, " OR "))).empty();
  });
  if (failure && failure->fault != Fault::bad_row) throw std::runtime_error(failure->message);
  return found;
}

bool has_rows(Connection& db, const Relation& table, std::int64_t rows) {
  return !db.rows(fmt::format("SELECT 1 FROM {} LIMIT 1 OFFSET {}", db.quote(table.name), rows - 1)).empty();
}

}  // namespace

std::map<std::string, std::int64_t> read_progress(Session& session, const Server& server, const Relation& table) {
  Connection& db = session.db;
  const std::string records = session.own("restored_files");
  std::map<QualifiedName, Progress> all = read_all(session);
  if (const auto own = all.find(table.name); own != all.end()) {
    const Progress progress = std::move(all.extract(own).mapped());
    if (has_sample(db, table, progress)) return progress.files;
    const std::string forget = fmt::format("DELETE FROM {} WHERE {}", records, key_sql(session, table.name));
    if (has_rows(db, table, progress.rows)) {
      throw std::runtime_error(
          fmt::format("{} were restored into a table named {}, and this one may or may not hold them; restore into "
                      "another table or, if it does not, run: {}",
                      counted(progress.rows, "row"), to_string(table.name), forget));
    }
    // Another restore may have started afresh since the records were read.
    db.run(fmt::format("{} AND restored_at < {}", forget, db.time_literal(server.now)));
  }
  // The table may have been renamed.
  for (const auto& [name, progress] : all) {
    if (observe(session, server, {name}).at(0).exists() || !has_rows(db, table, progress.rows)) continue;
    const auto blank = [](const std::vector<std::string>& sample) { return sample.empty(); };
    if (std::ranges::any_of(progress.samples, blank) || !has_sample(db, table, progress)) continue;
    db.run(fmt::format("UPDATE {} SET schema_name = $1, table_name = $2 WHERE {}", records, key_sql(session, name)),
           {table.name.schema, table.name.name});
    return progress.files;
  }
  return {};
}

std::vector<std::string> sample_of(const Relation& table, const Manifest& file, Record row) {
  std::vector<std::string> sample;
  bool has_integer = false;
  for (std::size_t position = 0; position < file.columns.size(); ++position) {
    const std::string& name = file.columns[position].name;
    const Column* const column = table.column(name, file.dialect);
    const std::optional<std::string_view>& value = row[position];
    if (column == nullptr || column->generated || !value) continue;
    const bool wanted = name == file.time_column ? is_temporal(column->time_kind) || column->is_integer()
                                                 : column->is_integer() && !std::exchange(has_integer, true);
    if (wanted) sample.insert(sample.end(), {name, std::string(*value)});
  }
  return sample;
}

void record_progress(Session& session, Transaction& transaction, const Relation& table, const FileName& file,
                     std::int64_t from, std::int64_t to, const std::vector<std::string>& sample) {
  Connection& db = session.db;
  transaction.lock(fmt::format("restore {} {}", to_string(table.name), file.id));
  const Value stored = db.value(fmt::format("SELECT restored_rows FROM {} WHERE {} AND id = $1",
                                            session.own("restored_files"), key_sql(session, table.name)),
                                {file.id});
  if (stored.maybe_integer().value_or(0) != from) throw std::runtime_error("another ebbkeep process is restoring it");
  db.run(upsert_sql(session, "restored_files", 3,
                    {{"schema_name", db.literal(table.name.schema)},
                     {"table_name", db.literal(table.name.name)},
                     {"id", db.literal(file.id)},
                     {"restored_rows", std::to_string(to)},
                     {"sample", db.literal(json_list(sample))},
                     {"restored_at", now_sql(session)}}));
}

}  // namespace ebbkeep::archive
