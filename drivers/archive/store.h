#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "core/archive/layout.h"
#include "core/model/declaration.h"
#include "drivers/archive/file.h"

namespace ebbkeep::archive {

/// One table's folder, on this host or in a bucket. Every change is atomic, and durable when it returns. Failures throw
/// StoreError.
class Store {
 public:
  explicit Store(Location where) : location(std::move(where)) {}
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  const Location location;

  /// The keys that start with `prefix`, which is empty or holds a slash.
  virtual std::vector<std::string> list(const std::string& prefix) = 0;
  virtual File get(const std::string& key) = 0;
  virtual void put(const std::string& key, File& content) = 0;
  /// After a kill, both keys may exist.
  virtual void move(const std::string& from, const std::string& to) = 0;
  /// A key that does not exist is no error.
  virtual void remove(const std::string& key) = 0;
  /// A temporary file for content on its way here.
  virtual File scratch() = 0;
  /// Throws what a first write would, as far as that shows without writing.
  virtual void check_access() { list(std::string(staging_folder)); }

  bool exists(const std::string& key) { return !list(key).empty(); }
};

std::unique_ptr<Store> open_folder(Location location);
std::unique_ptr<Store> open_bucket(Location location, const S3Settings& settings, std::stop_token stop);

inline std::unique_ptr<Store> open_store(Location location, const S3Settings& settings, std::stop_token stop) {
  return location.bucket ? open_bucket(std::move(location), settings, std::move(stop))
                         : open_folder(std::move(location));
}

}  // namespace ebbkeep::archive
