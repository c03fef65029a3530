#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/archive/csv.h"
#include "drivers/archive/file.h"
#include "drivers/retention/walk.h"

namespace ebbkeep::archive {

/// Consecutive rows of a file, to be deleted together from one part.
struct Batch {
  std::size_t part = 0;
  std::int64_t first_row = 0;  ///< In the file.
  std::int64_t rows = 0;
  std::string where;       ///< Finds the rows. Until find_rows_sql, it is empty where `identities` are addresses.
  std::string range;       ///< Finds them faster, if the whole export was `in_order`. Empty when there is none.
  std::string index;       ///< The one that serves `where`, if known.
  std::string unchanged;   ///< Of those, true only for the versions that were exported.
  std::string identities;  ///< Of each row in turn, each followed by a space.
};

/// Batches wait in a temporary file, so that memory does not grow with a day's rows.
void write_batch(File& file, const Batch& batch);
std::optional<Batch> read_batch(File& file);

/// Makes batches from fields that the export selects beside the columns.
class BatchBuilder {
 public:
  BatchBuilder() = default;
  BatchBuilder(const BatchBuilder&) = delete;
  BatchBuilder& operator=(const BatchBuilder&) = delete;
  virtual ~BatchBuilder() = default;

  /// Those fields, and what must end the export's query.
  [[nodiscard]] virtual std::string select() const = 0;
  [[nodiscard]] virtual std::string order() const { return ""; }
  /// Whether the row is the last one's exact duplicate, which one DELETE cannot leave behind.
  [[nodiscard]] virtual bool repeats_last(Record /*fields*/) const { return false; }
  virtual void add(Record fields) = 0;
  /// Whether the rows came in an order in which no two batches' ranges overlap.
  [[nodiscard]] virtual bool in_order() const { return true; }
  /// Ends the batch. The caller sets its part and its first row.
  virtual Batch take() = 0;
};

/// Inside the export's transaction, with the part locked. The export takes the rows that meet `condition`.
std::unique_ptr<BatchBuilder> batch_builder(const retention::Scope& scope, const std::string& condition);

/// What `Batch::where` is to be, once it is known whether the export was `in_order`.
std::string find_rows_sql(const Batch& batch, bool in_order);

/// SQL for what `Batch::identities` lists.
std::string identity_sql(const retention::Scope& scope);

}  // namespace ebbkeep::archive
