#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/archive/layout.h"
#include "drivers/archive/manifest.h"
#include "drivers/archive/store.h"
#include "drivers/db/session.h"

namespace ebbkeep::archive {

struct RestoreReport {
  std::int64_t files = 0;         ///< Checked and, unless only verifying, restored.
  std::int64_t rows = 0;          ///< Restored by this run, or verified.
  std::int64_t earlier_rows = 0;  ///< That an earlier run had restored.
  bool created = false;
  std::vector<std::string> errors;       ///< Each names a file that is damaged, missing or could not be loaded.
  std::optional<std::string> shortfall;  ///< Why the table gained fewer rows than were loaded.
  std::vector<std::string> notes;

  [[nodiscard]] bool ok() const { return errors.empty() && !shortfall; }
};

/// The manifests of the days from `from` up to, and not including, `to`, oldest first. A file that lacks its manifest
/// or its data, or is not published yet, is left out and reported.
std::vector<Manifest> find_files(Store& store, std::optional<Day> from, std::optional<Day> to, RestoreReport& report);

/// Keeps the files that were written from `database`. Without one, throws if they come from several.
void choose_database(std::vector<Manifest>& files, const std::optional<std::string>& database);

/// Publishes what a killed purge of `source` left staged, so that those rows can be restored too.
void publish_for_restore(Session& session, const std::string& source);

/// Reads each file whole, and compares it with its manifest.
void verify(Store& store, const std::vector<Manifest>& files, const std::stop_token& stop, const OnProgress& progress,
            RestoreReport& report);

/// Loads the files of `source` into a table, creating it if need be; both go by their declared names. Progress commits
/// with the rows, so a second call repeats none. Throws when the table will not do.
void restore(Session& session, Store& store, const std::vector<Manifest>& files, const std::string& source,
             const std::string& into, const OnProgress& progress, RestoreReport& report);

}  // namespace ebbkeep::archive
