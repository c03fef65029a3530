#include "drivers/archive/restore.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "core/model/type_fit.h"
#include "core/text/text.h"
#include "drivers/archive/csv_file.h"
#include "drivers/archive/dialect.h"
#include "drivers/archive/restore_progress.h"
#include "drivers/archive/staging.h"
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

/// Every column that any of the files has, each as all the files describe it, oldest first.
std::vector<std::vector<ArchivedColumn>> all_columns(std::vector<Manifest> files) {
  // An id starts with the time at which its file was written.
  std::ranges::sort(files, {}, [](const Manifest& file) { return file.name.id; });
  std::vector<std::vector<ArchivedColumn>> columns;
  for (const Manifest& file : files) {
    for (const ArchivedColumn& column : file.columns) {
      const auto known = std::ranges::find(columns, column.name, [](const auto& forms) { return forms.front().name; });
      if (known == columns.end()) {
        columns.push_back({column});
      } else if (std::ranges::count(*known, column) == 0) {
        known->push_back(column);
      }
    }
  }
  return columns;
}

/// A file's rows that are loaded in one transaction.
struct LoadBatch {
  std::string text;
  std::int64_t from = 0;
  std::int64_t to = 0;
  std::vector<std::string> sample;
};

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
    note_other_spelling(source);
    for (const std::vector<ArchivedColumn>& forms : all_columns(files)) {
      const std::string& name = forms.front().name;
      if (table_.column(name, db_.dialect()) == nullptr)
        report_.notes.push_back(fmt::format("{} has no column {}, so its values are left out", into, name));
    }
    const std::vector<FileProgress> restored =
        read_progress(session_, server_, table_, *session_.config.table(source), files);
    const bool may_discard = dialect_.may_discard_rows(db_, table_);
    const std::int64_t rows_before = may_discard ? count_rows() : 0;
    in_parallel(session_, files.size(), [&](Session& session, std::size_t index) {
      const Manifest& file = files[index];
      const std::int64_t done = restored[index].rows;
      const std::optional<Failure> failure = failure_of([&] {
        if (const std::optional<std::string>& doubt = restored[index].doubt) throw std::runtime_error(*doubt);
        if (done < file.rows) restore_file(session, file, done);
      });
      const std::lock_guard guard(report_mutex_);
      report_.earlier_rows += done;
      failure
          ? report_.errors.push_back(fmt::format("{}: {}", store_.location.url(file.name.data_key()), failure->message))
          : void(++report_.files);
    });
    if (const std::int64_t lost = may_discard ? rows_before + report_.rows - count_rows() : 0; lost > 0) {
      report_.rows = std::max<std::int64_t>(report_.rows - lost, 0);
      report_.shortfall = fmt::format("a trigger of {} kept {} out of it", into, counted(lost, "row"));
    }
    // Unlike the batches, this commit waits for the disk.
    if (report_.rows > 0)
      log_action(session_, "restore", into,
                 fmt::format("restored {} from {}", counted(report_.rows, "row"), store_.location.url()),
                 {.written_rows = report_.rows});
  }

 private:
  Relation observe_table(const QualifiedName& name) { return observe(session_, server_, {name}).at(0); }

  /// A folder is named after the table's section, which may have been written with its schema and without.
  void note_other_spelling(const std::string& source) {
    const std::optional<std::string>& archive_to = session_.config.table(source)->expiry.archive_to;
    const QualifiedName name = observe_table(session_.locate(source)).name;
    const std::size_t dot = source.find('.');
    const std::string other = dot == std::string::npos ? name.schema + "." + source : source.substr(dot + 1);
    if (name.schema.empty() || session_.config.table(other) != nullptr ||
        observe_table(session_.locate(other)).name != name)
      return;
    const auto store = open_store(locate_archive(archive_to.value(), other), session_.config.s3, session_.stop);
    if (store->exists(std::string(manifest_folder))) {
      report_.notes.push_back(fmt::format("{} holds more of its rows; to restore those, declare the table as {}",
                                          store->location.url(), other));
    }
  }

  std::int64_t count_rows() { return db_.value("SELECT count(*) FROM " + db_.quote(table_.name)).integer(); }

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
    for (const std::vector<ArchivedColumn>& forms : all_columns(files))
      definitions.push_back(db_.quote(forms.front().name) + " " + type_for(forms));
    Transaction transaction(db_);
    db_.run(fmt::format("CREATE TABLE {} ({}){}", db_.quote(name), join(definitions), dialect_.table_options()));
    dialect_.share(db_, name, source);
    transaction.commit();
    report_.created = true;
  }

  /// A type that holds the column's values from every file.
  std::string type_for(const std::vector<ArchivedColumn>& forms) {
    ArchivedColumn column = forms.back();
    std::vector<std::string> types;
    for (const ArchivedColumn& form : forms) {
      types.push_back(form.type);
      if (form.charset != column.charset) column.charset.clear();
    }
    column.type = widest_type(types).value_or("");
    if (is_plain_type(column.type)) {
      if (const std::optional<std::string> type = dialect_.usable_type(db_, column)) return *type;
    }
    std::string fallback(dialect_.catch_all_type(types));
    report_.notes.push_back(fmt::format(
        "{} was archived as {}, {}, so it is {}", column.name, join(types, " and as "),
        column.type.empty() ? "of which none holds all its values" : "which cannot be created here", fallback));
    return fallback;
  }

  /// A purge of the table, or of one above or below it, would remove such rows again, and archive them a second time.
  void refuse_expired(const std::vector<Manifest>& files) {
    const auto among = [](const std::vector<QualifiedName>& names, const QualifiedName& name) {
      return std::ranges::count(names, name) > 0;
    };
    for (const auto& [name, entry] : read_records(session_)) {
      const std::optional<Interval> retention = entry.in_force ? entry.in_force->retention : std::nullopt;
      if (!retention || files.front().oldest >= server_.now - *retention) continue;
      if (name == table_.name || among(table_.ancestors, name) ||
          (table_.has_children && among(observe_table(name).ancestors, table_.name))) {
        throw std::runtime_error(
            fmt::format("{} keeps only {}, so rows of {} would expire again; restore into another table",
                        to_string(name), to_string(*retention), format_day(files.front().name.day)));
      }
    }
  }

  [[nodiscard]] std::vector<LoadedColumn> loaded_columns(const Manifest& file) const {
    std::vector<LoadedColumn> columns;
    for (std::size_t position = 0; position < file.columns.size(); ++position) {
      const Column* const target = table_.column(file.columns[position].name, db_.dialect());
      if (target == nullptr || target->generated) continue;
      const std::string& type = file.columns[position].type;
      if (!report_.created && narrower(target->type, type) && !refuses_misfits(target->type, type)) {
        throw std::runtime_error(fmt::format(
            "its column {} is {}, which {} could round or cut; widen the column, or restore into a new table",
            target->name, type, target->type));
      }
      columns.push_back({file.columns[position], position, target->type});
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
    const std::vector<LoadedColumn> columns = loaded_columns(file);
    const std::unique_ptr<Loader> loader = dialect_.loader(session.db, table_.name, columns);
    std::vector<LoadedColumn> shortened = columns;
    std::erase_if(shortened, [](const LoadedColumn& each) { return !narrower(each.target_type, each.archived.type); });
    Throttle throttle(session);
    std::future<void> loading;
    std::string text;
    std::int64_t read = 0;
    read_rows(content, file, [&](Record row) {
      if (read++ < done) return;
      for (const LoadedColumn& column : shortened) {
        if (cuts_blanks(column.target_type, column.archived.type, row[column.position].value_or(""))) {
          throw std::runtime_error(
              fmt::format("a value of {} is too long for {}; widen the column, or restore into a new table",
                          column.archived.name, column.target_type));
        }
      }
      if (text.empty()) text.reserve(statement_bytes * 9 / 8);
      loader->append(text, row);
      if (text.size() < statement_bytes && read != file.rows) return;
      if (loading.valid()) loading.get();
      throttle.wait({});
      LoadBatch next{std::exchange(text, {}), std::exchange(done, read), read, sample_of(table_, file, row)};
      loading = std::async(std::launch::async, [&, batch = std::move(next)] {
        with_retry(session, [&] { load(session, file, *loader, batch); });
        throttle.pace(batch.to - batch.from);
      });
    });
    loading.get();
  }

  void load(Session& session, const Manifest& file, const Loader& loader, const LoadBatch& batch) {
    Transaction transaction(session.db);
    record_progress(session, transaction, table_, file.name, batch.from, batch.to, batch.sample);
    dialect_.use_archive_formats(session.db);
    retention::dialect_of(session).rows.commit_lazily(session);
    loader.load(session, batch.text);
    transaction.commit();
    const std::lock_guard guard(report_mutex_);
    report_.rows += batch.to - batch.from;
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

void publish_for_restore(Session& session, const std::string& source) {
  // Whatever is left unpublished, find_files reports.
  failure_of([&] {
    publish_abandoned(session, observe(session, inspect_server(session), {session.locate(source)}).at(0).name);
  });
  publish_stranded(session);
}

void restore(Session& session, Store& store, const std::vector<Manifest>& files, const std::string& source,
             const std::string& into, const OnProgress& progress, RestoreReport& report) {
  if (!files.empty()) Restore(session, store, progress, report).run(files, source, into);
}

}  // namespace ebbkeep::archive
