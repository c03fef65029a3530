#include <map>
#include <set>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/archive/csv_file.h"
#include "drivers/archive/restore.h"

namespace ebbkeep::archive {
namespace {

/// Throws StoreError, naming the file at fault.
Manifest read_manifest(Store& store, const FileName& name, const std::set<std::string>& keys) {
  const std::string url = store.location.url(name.data_key());
  if (keys.contains(name.staged_key()) && !keys.contains(name.data_key())) {
    throw StoreError(store.location.url(name.staged_key()) + " is not published yet; ebbkeep purge publishes it");
  }
  if (!keys.contains(name.data_key())) throw StoreError(url + " is missing");
  const std::string manifest_url = store.location.url(name.manifest_key());
  if (!keys.contains(name.manifest_key()))
    throw StoreError(fmt::format("{} cannot be checked: {} is missing", url, manifest_url));
  const std::string text = store.get(name.manifest_key()).text();
  try {
    Manifest manifest = parse_manifest(text);
    if (manifest.name != name) throw std::runtime_error("it describes another file");
    return manifest;
  } catch (const std::runtime_error& error) {
    throw StoreError(fmt::format("{} cannot be checked: {} is damaged: {}", url, manifest_url, error.what()));
  }
}

}  // namespace

std::vector<Manifest> find_files(Store& store, std::optional<Day> from, std::optional<Day> to, RestoreReport& report) {
  std::map<FileName, std::set<std::string>> files;
  for (const std::string& key : store.list("")) {
    if (const std::optional<FileName> name = file_of(key)) files[*name].insert(key);
  }
  std::erase_if(files, [](const auto& file) { return file.second.contains(file.first.void_key()); });
  if (files.empty()) throw StoreError(store.location.url() + " holds no archive");
  const auto published = [&](const FileName& name) {
    const auto found = files.find(name);
    return found != files.end() && found->second.contains(name.data_key());
  };
  std::set<FileName> superseded;
  for (const auto& [name, keys] : files) {
    if (published(name)) {
      superseded.insert(name.stand_in());
    } else if (keys.contains(name.staged_key()) && published(name.stand_in())) {
      superseded.insert(name);
    }
  }
  std::vector<Manifest> manifests;
  for (const auto& [name, keys] : files) {
    if (superseded.contains(name) || name.day < from || (to && name.day >= *to)) continue;
    try {
      manifests.push_back(read_manifest(store, name, keys));
    } catch (const StoreError& error) {
      report.errors.emplace_back(error.what());
    }
  }
  return manifests;
}

void choose_database(std::vector<Manifest>& files, const std::optional<std::string>& database) {
  std::set<std::string> found;
  for (const Manifest& file : files) found.insert(file.database);
  if (files.empty() || (database ? found.contains(*database) : found.size() == 1)) {
    if (database) std::erase_if(files, [&](const Manifest& file) { return file.database != *database; });
    return;
  }
  throw std::runtime_error(fmt::format("the files come from the {} {}; choose one with --database",
                                       found.size() == 1 ? "database" : "databases",
                                       join({found.begin(), found.end()})));
}

void verify(Store& store, const std::vector<Manifest>& files, const std::stop_token& stop, const OnProgress& progress,
            RestoreReport& report) {
  for (const Manifest& manifest : files) {
    if (stop.stop_requested()) throw DatabaseError(Fault::stopped, "", "stopped");
    if (progress) progress("verifying", report.files, std::ssize(files));
    try {
      File content = store.get(manifest.name.data_key());
      check_hash(content, manifest);
      read_rows(content, manifest, [](Record) {});
      ++report.files;
      report.rows += manifest.rows;
    } catch (const StoreError& error) {
      report.errors.push_back(fmt::format("{}: {}", store.location.url(manifest.name.data_key()), error.what()));
    }
  }
}

}  // namespace ebbkeep::archive
