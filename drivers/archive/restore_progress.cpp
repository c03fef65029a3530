#include "drivers/archive/restore_progress.h"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/archive/restored_rows.h"
#include "drivers/catalog/inspect.h"
#include "drivers/state/records.h"

namespace ebbkeep::archive {
namespace {

struct FileRecord {
  std::int64_t rows = 0;
  Sample sample;
};

/// What was restored under one table's name.
struct Progress {
  std::map<std::string, FileRecord> files;
  std::int64_t rows = 0;
  std::vector<Sample> samples;
};

std::map<QualifiedName, Progress> read_all(Session& session) {
  std::map<QualifiedName, Progress> all;
  for (const Row& row : session.db.rows("SELECT schema_name, table_name, id, restored_rows, sample FROM " +
                                        session.own("restored_files"))) {
    Progress& progress = all[{row["schema_name"].text(), row["table_name"].text()}];
    progress.samples.push_back(row["sample"].list());
    progress.files[row["id"].text()] = {row["restored_rows"].integer(), progress.samples.back()};
    progress.rows += row["restored_rows"].integer();
  }
  return all;
}

bool has_rows(Connection& db, const Relation& table, std::int64_t rows) {
  return !db.rows(fmt::format("SELECT 1 FROM {} LIMIT 1 OFFSET {}", db.quote(table.name), rows - 1)).empty();
}

/// The table's column by which the files were sorted into days, if it is known how to read it.
std::optional<TimeColumn> day_column(const Relation& table, const TimeDeclaration& declared,
                                     const std::vector<Manifest>& files) {
  const std::string& name = files.front().time_column;
  const Column* const column = table.column(name, files.front().dialect);
  if (column == nullptr || std::ranges::any_of(files, [&](const Manifest& file) { return file.time_column != name; }))
    return std::nullopt;
  // Without its declaration, a wall clock's readings may be of any zone.
  if (declared.column != name && column->time_kind == TimeKind::local) return std::nullopt;
  TimeDeclaration time = declared.column == name ? declared : TimeDeclaration{};
  time.column = column->name;
  return match_time(time, column->type, column->time_kind);
}

/// Compares the records of earlier restores with what the table holds now.
class ProgressCheck {
 public:
  ProgressCheck(Session& session, const Server& server, const Relation& table, const TableDeclaration& source,
                const std::vector<Manifest>& files)
      : session_(session),
        db_(session.db),
        server_(server),
        table_(table),
        files_(files),
        time_(day_column(table, source.expiry.time, files)) {}

  std::vector<FileProgress> run() {
    std::map<QualifiedName, Progress> all = read_all(session_);
    if (auto own = all.extract(table_.name)) {
      examine(std::move(own.mapped()));
      if (recognized()) return judge_files();
      forget("true");
    }
    // The table may have been renamed.
    for (auto& [name, progress] : all) {
      if (observe(session_, server_, {name}).at(0).exists() || !has_rows(db_, table_, progress.rows) ||
          std::ranges::any_of(progress.samples, &Sample::empty))
        continue;
      examine(std::move(progress));
      if (found_.empty()) continue;
      db_.run(fmt::format("UPDATE {} SET schema_name = $1, table_name = $2 WHERE {}", session_.own("restored_files"),
                          key_sql(session_, name)),
              {table_.name.schema, table_.name.name});
      count_days();
      return judge_files();
    }
    return std::vector<FileProgress>(files_.size());
  }

 private:
  void examine(Progress progress) {
    progress_ = std::move(progress);
    found_ = find_samples(db_, table_, progress_.samples);
  }

  /// False when the table is another than the one that had its name before.
  bool recognized() {
    if (found_.empty() && has_rows(db_, table_, progress_.rows)) {
      throw std::runtime_error(
          fmt::format("{} were restored into a table named {}, and this one may or may not hold them; restore into "
                      "another table or, if it does not, run: {}",
                      counted(progress_.rows, "row"), to_string(table_.name), forget_sql()));
    }
    count_days();
    return !found_.empty() || std::ranges::any_of(present_, [](const auto& day) { return day.second > 0; });
  }

  /// The record of the file, or else of the stand-in that it has replaced since.
  [[nodiscard]] const std::pair<const std::string, FileRecord>* record_of(const Manifest& file) const {
    auto record = progress_.files.find(file.name.id);
    if (record == progress_.files.end()) record = progress_.files.find(file.name.stand_in().id);
    return record == progress_.files.end() ? nullptr : &*record;
  }

  void count_days() {
    restored_.clear();
    std::set<Day> recorded_days;
    for (const Manifest& file : files_) {
      const auto* const record = record_of(file);
      if (record == nullptr) continue;
      restored_[file.name.day] += record->second.rows;
      recorded_days.insert(file.name.day);
    }
    if (time_) present_ = count_by_day(session_, table_, *time_, recorded_days);
  }

  std::vector<FileProgress> judge_files() {
    std::vector<FileProgress> judged;
    judged.reserve(files_.size());
    for (const Manifest& file : files_) judged.push_back(judge(file));
    return judged;
  }

  FileProgress judge(const Manifest& file) {
    const auto* const known = record_of(file);
    if (known == nullptr) return {};
    const auto& [id, record] = *known;
    const Day day = file.name.day;
    const std::string which = "id = " + db_.literal(id);
    const bool has_sample = found_.contains(record.sample);
    if (time_ && present_.at(day) == 0 && !has_sample) {
      forget(which);
      return {};
    }
    const bool whole = has_sample && (!time_ || present_.at(day) >= restored_.at(day));
    if (whole && id == file.name.id) return {record.rows, std::nullopt};
    const std::string fact =
        whole ? fmt::format("{} holds {} of it, from its stand-in", to_string(table_.name), counted(record.rows, "row"))
              : fmt::format("{} lacks some of the rows of {} that were restored into it, and may hold others",
                            to_string(table_.name), format_day(day));
    return {0, fmt::format("{}; restore into another table, or delete the file's rows from this one and run: {} AND {}",
                           fact, forget_sql(), which)};
  }

  [[nodiscard]] std::string forget_sql() const {
    return fmt::format("DELETE FROM {} WHERE {}", session_.own("restored_files"), key_sql(session_, table_.name));
  }

  // Another restore may have started afresh since the records were read.
  void forget(const std::string& which) {
    db_.run(fmt::format("{} AND {} AND restored_at < {}", forget_sql(), which, db_.time_literal(server_.now)));
  }

  Session& session_;
  Connection& db_;
  const Server& server_;
  const Relation& table_;
  const std::vector<Manifest>& files_;
  std::optional<TimeColumn> time_;
  Progress progress_;
  std::set<Sample> found_;
  std::map<Day, std::int64_t> restored_;  ///< Rows, by the records.
  std::map<Day, std::int64_t> present_;   ///< Rows in the table. Empty without `time_`.
};

}  // namespace

std::vector<FileProgress> read_progress(Session& session, const Server& server, const Relation& table,
                                        const TableDeclaration& source, const std::vector<Manifest>& files) {
  return ProgressCheck(session, server, table, source, files).run();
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
