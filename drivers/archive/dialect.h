#pragma once

#include <charconv>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/archive/csv.h"
#include "drivers/archive/manifest.h"
#include "drivers/db/session.h"

namespace ebbkeep::archive {

/// Turns a file's rows into text for one table, and loads that text.
class Loader {
 public:
  Loader() = default;
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  virtual ~Loader() = default;

  virtual void append(std::string& text, Record row) const = 0;
  /// Inside a transaction. Another thread may be calling `append`.
  virtual void load(Session& session, const std::string& text) const = 0;
};

/// A file's column that is to be restored.
struct LoadedColumn {
  ArchivedColumn archived;
  std::size_t position = 0;  ///< In the file.
  std::string target_type;
};

/// What a set of rows adds up to. Any change to one of them changes it.
struct Checksum {
  std::int64_t rows = 0;
  std::uint64_t sum = 0;

  /// `version` is the text of ArchiveDialect::version.
  void add(std::string_view version) {
    std::int64_t number = 0;
    std::from_chars(version.data(), version.data() + version.size(), number);
    ++rows;
    // A version may be a sum over the row's columns, and then a value that moves to another row would leave the total
    // as it was. SplitMix64's finalizer scatters it first.
    auto mixed = static_cast<std::uint64_t>(number);
    mixed = (mixed ^ (mixed >> 30U)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94d049bb133111ebU;
    sum += mixed ^ (mixed >> 31U);
  }
  bool operator==(const Checksum&) const = default;
};

/// The parts of an export's SELECT.
struct ExportQuery {
  std::string extra;  ///< Fields to select after the columns.
  std::string rows;   ///< What follows FROM, with its WHERE.
  std::string order;
};

/// What PostgreSQL and MySQL do differently for archives.
class ArchiveDialect {
 public:
  ArchiveDialect() = default;
  ArchiveDialect(const ArchiveDialect&) = delete;
  ArchiveDialect& operator=(const ArchiveDialect&) = delete;
  virtual ~ArchiveDialect() = default;

  /// Makes the transaction write and read values in the archive's formats, whatever the role's settings.
  virtual void use_archive_formats(Connection& db) const = 0;
  /// The table's columns, as manifests give them.
  virtual std::vector<ArchivedColumn> archived_columns(Connection& db, const Relation& table) const = 0;
  /// Hands over each row: the text from which each column's value restores exactly, and then the extra fields. Throws,
  /// perhaps after the last row, if the server may have sent anything but the true values.
  virtual void export_rows(Connection& db, const std::vector<ArchivedColumn>& columns, const ExportQuery& query,
                           const RecordReader& reader) const = 0;
  /// SQL for a signed 64-bit number that changes when the row does. `heap` rows have physical addresses.
  [[nodiscard]] virtual std::string version(const Relation& table, bool heap) const = 0;
  /// Whether a drop commits together with the record of it. Otherwise parts are emptied by DELETE first.
  [[nodiscard]] virtual bool drops_in_transaction() const = 0;
  /// Reads the versions of a locked part's rows. Empty when it gave up because someone waits for the lock.
  virtual std::optional<Checksum> checksum(Connection& /*db*/, const std::string& /*query*/) const {
    return std::nullopt;
  }

  /// Makes the transaction fetch listed rows one by one, where the server would rather read the whole table.
  virtual void prefer_lookups(Connection& /*db*/) const {}
  /// Makes the commit wait for the disk, and so for every earlier commit too.
  virtual void commit_durably(Connection& db) const = 0;
  /// SQL for this connection's id; and a subquery for the ids of all connections.
  [[nodiscard]] virtual std::string_view connection_id() const = 0;
  [[nodiscard]] virtual std::string_view connection_ids() const = 0;

  /// The type to create an archived column with, whose own is plain. Nothing where the server lacks it.
  virtual std::optional<std::string> usable_type(Connection& db, const ArchivedColumn& column) const = 0;
  /// A type that holds whatever was archived from any of these types.
  [[nodiscard]] virtual std::string_view catch_all_type(const std::vector<std::string>& types) const = 0;
  /// Whether a trigger can keep rows out of the table without an error.
  virtual bool may_discard_rows(Connection& /*db*/, const Relation& /*table*/) const { return false; }
  [[nodiscard]] virtual std::string_view table_options() const = 0;
  /// Opens a table that a restore has created to those who could read the table that its rows came from.
  virtual void share(Connection& /*db*/, const QualifiedName& /*table*/, const QualifiedName& /*source*/) const {}
  virtual std::unique_ptr<Loader> loader(Connection& db, const QualifiedName& table,
                                         std::vector<LoadedColumn> columns) const = 0;
};

namespace postgres {
const ArchiveDialect& archive_dialect();
}
namespace mysql {
const ArchiveDialect& archive_dialect();
}

inline const ArchiveDialect& archive_dialect(const Session& session) {
  return for_dialect(session.db.dialect(), postgres::archive_dialect(), mysql::archive_dialect());
}

}  // namespace ebbkeep::archive
