#include <unistd.h>

#include <cerrno>

#include <fmt/core.h>

#include "drivers/archive/store.h"

namespace ebbkeep::archive {
namespace {

namespace fs = std::filesystem;

void require(const std::error_code& error, std::string_view action, const fs::path& path) {
  if (error) throw StoreError(fmt::format("cannot {} {}", action, path.string()), error);
}

/// A new or renamed entry survives a crash only once its folder is synced.
void sync_folder(const fs::path& folder) {
  File(folder, "re").sync();
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::is_directory(folder, error)) return;
  make_folder(folder.parent_path());
  fs::create_directory(folder, error);
  require(error, "create the folder", folder);
  sync_folder(folder.parent_path());
}

void rename_durably(const fs::path& from, const fs::path& to) {
  make_folder(to.parent_path());
  std::error_code error;
  fs::rename(from, to, error);
  require(error, "write", to);
  sync_folder(to.parent_path());
}

class FolderStore final : public Store {
 public:
  using Store::Store;

  std::vector<std::string> list(const std::string& prefix) override {
    const fs::path folder = path(prefix).parent_path();
    std::vector<std::string> keys;
    std::error_code error;
    fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink, error);
    if (error == std::errc::no_such_file_or_directory) return keys;
    for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
      std::string key = entry->path().string().substr(location.folder.size());
      if (std::error_code gone; key.starts_with(prefix) && !entry->is_directory(gone)) keys.push_back(std::move(key));
    }
    require(error, "read the folder", folder);
    return keys;
  }

  File get(const std::string& key) override { return {path(key), "re"}; }

  void put(const std::string& key, File& content) override {
    const fs::path partial = partial_path(key);
    make_folder(partial.parent_path());
    try {
      File copy(partial, "we");
      content.copy_to(copy);
      copy.sync();
      rename_durably(partial, path(key));
    } catch (const StoreError&) {
      std::error_code ignored;
      fs::remove(partial, ignored);
      throw;
    }
  }

  void move(const std::string& from, const std::string& to) override { rename_durably(path(from), path(to)); }

  void remove(const std::string& key) override {
    for (const fs::path& file : {partial_path(key), path(key)}) {
      std::error_code error;
      fs::remove(file, error);
      require(error, "remove", file);
    }
  }

  File scratch() override {
    const fs::path folder = path(std::string(staging_folder)).parent_path();
    make_folder(folder);
    return File::temporary(folder);
  }

  void check_access() override {
    Store::check_access();
    fs::path folder = path(std::string(staging_folder));
    for (std::error_code error; !fs::exists(folder, error) && folder.has_relative_path();)
      folder = folder.parent_path();
    if (::access(folder.c_str(), W_OK | X_OK) != 0) require({errno, std::generic_category()}, "write in", folder);
  }

 private:
  [[nodiscard]] fs::path path(const std::string& key) const { return location.folder + key; }
  /// Where a file is written before it is complete.
  [[nodiscard]] fs::path partial_path(const std::string& key) const {
    return path(fmt::format("{}.{}.part", staging_folder, fs::path(key).filename().string()));
  }
};

}  // namespace

std::unique_ptr<Store> open_folder(Location location) {
  return std::make_unique<FolderStore>(std::move(location));
}

}  // namespace ebbkeep::archive
