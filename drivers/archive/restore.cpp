#include "drivers/archive/restore.h"

#include <algorithm>
#include <future>
#include <map>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/archive/csv_file.h"
#include "drivers/archive/dialect.h"
#include "drivers/catalog/inspect.h"
#include "drivers/db/owner_rights.h"
#include "drivers/db/throttle.h"
#include "drivers/history/run_log.h"
#include "drivers/retention/dialect.h"
#include "drivers/state/publications.h"
#include "drivers/state/records.h"

namespace ebbkeep::archive {
namespace {

/// Of one statement's text: well under the smallest default of MySQL's max_allowed_packet.
constexpr std::size_t statement_bytes = std::size_t{2} << 20;

/// Every column that any of the files has, with the type that it had last.
std::vector<ArchivedColumn> all_columns(std::vector<Manifest> files) {
  // An id starts with the time at which its file was written.
  std::ranges::sort(files, {}, [](const Manifest& file) { return file.name.id; });
  std::vector<ArchivedColumn> columns;
  for (const Manifest& file : files) {
    for (const ArchivedColumn& column : file.columns) {
      const auto known = std::ranges::find(columns, column.name, &ArchivedColumn::name);
      known == columns.end() ? columns.push_back(column) : void(known->type = column.type);
    }
  }
  return columns;
}

class Restore {
 public:
  Restore(Session& session, Store& store, const OnProgress& progress, RestoreReport& report)
      : session_(session),
        db_(session.db),
        dialect_(archive_dialect(session)),
        store_(store),
        progress_(progress),
        report_(report),
        server_(inspect_server(session)) {}

  void run(const std::vector<Manifest>& files, const std::string& source, const std::string& into) {
    for (const Manifest& file : files) {
      if (file.dialect != db_.dialect()) {
        throw std::runtime_error(
            fmt::format("the archive was written from {}; restore it there", spelling(file.dialect).folder()));
      }
      total_rows_ += file.rows;
    }
    open_table(into, source, files);
    for (const ArchivedColumn& column : all_columns(files)) {
      if (table_.column(column.name, db_.dialect()) == nullptr)
        report_.notes.push_back(fmt::format("{} has no column {}, so its values are left out", into, column.name));
    }
    const std::map<std::string, std::int64_t> restored = read_progress();
    in_parallel(session_, files.size(), [&](Session& session, std::size_t index) {
      const Manifest& file = files[index];
      const auto known = restored.find(file.name.id);
      const std::int64_t done = known == restored.end() ? 0 : known->second;
      const std::optional<Failure> failure = failure_of([&] {
        if (done < file.rows) restore_file(session, file, done);
      });
      const std::lock_guard guard(report_mutex_);
      report_.earlier_rows += done;
      failure
          ? report_.errors.push_back(fmt::format("{}: {}", store_.location.url(file.name.data_key()), failure->message))
          : void(++report_.files);
    });
    // Unlike the batches, this commit waits for the disk.
    if (report_.rows > 0)
      log_action(session_, "restore", into,
                 fmt::format("restored {} from {}", counted(report_.rows, "row"), store_.location.url()),
                 {.written_rows = report_.rows});
  }

 private:
  Relation observe_table(const QualifiedName& name) { return observe(session_, server_, {name}).at(0); }

  void open_table(const std::string& into, const std::string& source, const std::vector<Manifest>& files) {
    table_ = observe_table(session_.locate(into));
    if (!table_.exists()) {
      create_table(session_.locate(into), session_.locate(source), files);
      table_ = observe_table(session_.locate(into));
    }
    if (!table_.rights.sees_every_row)
      throw std::runtime_error(into +
                               " has row-level security that hides rows from ebbkeep; restore into another table");
    if (!table_.transactional)
      throw std::runtime_error(into + " cannot roll back, so a restore that stops would repeat rows; use InnoDB");
    refuse_expired(files);
    const ReadScope scope(db_);
    if (OwnerRights(db_, server_, table_, Access::write).confined()) {
      throw std::runtime_error(fmt::format(
          "the triggers or functions of {} would run with ebbkeep's rights; restore as {}, or into a new table", into,
          table_.owner));
    }
  }

  void create_table(const QualifiedName& name, const QualifiedName& source, const std::vector<Manifest>& files) {
    if (const auto problem = publication_problem(session_, name.schema)) throw std::runtime_error(to_string(*problem));
    std::vector<std::string> definitions;
    for (const ArchivedColumn& column : all_columns(files)) {
      if (!is_plain_type(column.type)) {
        throw std::runtime_error(
            fmt::format("the column {} has the unusual type {}; create the table yourself", column.name, column.type));
      }
      const std::string type = dialect_.usable_type(db_, column.type);
      if (!type.starts_with(column.type))
        report_.notes.push_back(
            fmt::format("the type {} does not exist here, so {} is {}", column.type, column.name, type));
      definitions.push_back(db_.quote(column.name) + " " + type);
    }
    Transaction transaction(db_);
    db_.run(fmt::format("CREATE TABLE {} ({}){}", db_.quote(name), join(definitions), dialect_.table_options()));
    dialect_.share(db_, name, source);
    transaction.commit();
    report_.created = true;
  }

  /// A purge would remove such rows again, and archive them a second time.
  void refuse_expired(const std::vector<Manifest>& files) {
    const auto records = read_records(session_, table_.name);
    const std::optional<Expiry> in_force = records.empty() ? std::nullopt : records.begin()->second.in_force;
    if (in_force && in_force->retention && files.front().oldest < server_.now - *in_force->retention) {
      throw std::runtime_error(
          fmt::format("{} keeps only {}, so rows of {} would expire again; restore into another table",
                      to_string(table_.name), to_string(*in_force->retention), format_day(files.front().name.day)));
    }
  }

  /// Rows restored so far, by file. A table that is new, or has been emptied, starts afresh.
  std::map<std::string, std::int64_t> read_progress() {
    const std::string rows =
        fmt::format("FROM {} WHERE {}", session_.own("restored_files"), key_sql(session_, table_.name));
    // One statement, so that it cannot forget a batch which another restore commits meanwhile.
    db_.run(fmt::format("DELETE {} AND NOT EXISTS (SELECT 1 FROM {})", rows, db_.quote(table_.name)));
    std::map<std::string, std::int64_t> restored;
    for (const Row& row : db_.rows("SELECT id, restored_rows " + rows))
      restored[row["id"].text()] = row["restored_rows"].integer();
    return restored;
  }

  [[nodiscard]] std::vector<LoadedColumn> loaded_columns(const Manifest& file) const {
    std::vector<LoadedColumn> columns;
    for (std::size_t position = 0; position < file.columns.size(); ++position) {
      const Column* const target = table_.column(file.columns[position].name, db_.dialect());
      if (target != nullptr && !target->generated) columns.push_back({file.columns[position], position});
    }
    if (columns.empty()) throw std::runtime_error(to_string(table_.name) + " has none of its columns");
    return columns;
  }

  File fetch(const Manifest& file) {
    const std::lock_guard guard(store_mutex_);
    return store_.get(file.name.data_key());
  }

  /// The server loads one batch while the next is decoded.
  void restore_file(Session& session, const Manifest& file, std::int64_t done) {
    File content = fetch(file);
    check_hash(content, file);
    const std::unique_ptr<Loader> loader = dialect_.loader(table_.name, loaded_columns(file));
    Throttle throttle(session);
    std::future<void> loading;
    std::string text;
    std::int64_t read = 0;
    const auto send = [&] {
      if (loading.valid()) loading.get();
      throttle.wait({});
      loading = std::async(std::launch::async, [&, from = done, to = read, batch = std::exchange(text, {})] {
        with_retry(session, [&] { load(session, file, *loader, batch, from, to); });
        throttle.pace(to - from);
      });
      done = read;
    };
    read_rows(content, file, [&](Record row) {
      if (text.empty()) text.reserve(statement_bytes * 9 / 8);
      if (read++ >= done) loader->append(text, row);
      if (text.size() >= statement_bytes) send();
    });
    if (!text.empty()) send();
    loading.get();
  }

  /// Loads the file's rows from `from` up to `to`.
  void load(Session& session, const Manifest& file, const Loader& loader, const std::string& batch, std::int64_t from,
            std::int64_t to) {
    Connection& db = session.db;
    Transaction transaction(db);
    transaction.lock(fmt::format("restore {} {}", to_string(table_.name), file.name.id));
    const Value stored = db.value(fmt::format("SELECT restored_rows FROM {} WHERE {} AND id = $1",
                                              session.own("restored_files"), key_sql(session, table_.name)),
                                  {file.name.id});
    if (stored.maybe_integer().value_or(0) != from) throw std::runtime_error("another ebbkeep process is restoring it");
    dialect_.use_archive_formats(db);
    retention::dialect_of(session).rows.commit_lazily(session);
    loader.load(session, batch);
    db.run(upsert_sql(session, "restored_files", 3,
                      {{"schema_name", db.literal(table_.name.schema)},
                       {"table_name", db.literal(table_.name.name)},
                       {"id", db.literal(file.name.id)},
                       {"restored_rows", std::to_string(to)}}));
    transaction.commit();
    const std::lock_guard guard(report_mutex_);
    report_.rows += to - from;
    if (progress_) progress_("restoring", report_.rows + report_.earlier_rows, total_rows_);
  }

  Session& session_;
  Connection& db_;
  const ArchiveDialect& dialect_;
  Store& store_;
  const OnProgress& progress_;
  RestoreReport& report_;
  Server server_;
  std::mutex store_mutex_;
  std::mutex report_mutex_;
  Relation table_;
  std::int64_t total_rows_ = 0;
};

}  // namespace

void restore(Session& session, Store& store, const std::vector<Manifest>& files, const std::string& source,
             const std::string& into, const OnProgress& progress, RestoreReport& report) {
  if (!files.empty()) Restore(session, store, progress, report).run(files, source, into);
}

}  // namespace ebbkeep::archive
