#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <list>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "drivers/archive/store.h"
#include "tests/support/descriptor.h"
#include "tests/support/site.h"

namespace ebbkeep::test {

/// SeaweedFS on loopback, with the one bucket `cold`.
class S3Server {
 public:
  static constexpr const char* key_id = "TESTKEYID0123456789";
  static constexpr const char* reader_key_id = "READERKEYID012345678";  ///< It may only list and read.
  static constexpr const char* secret = "test/secret+0123456789abcdef";

  /// Started on first use. Null, and counted as a skip, without the program `weed`.
  static S3Server* shared();

  [[nodiscard]] int port() const { return port_; }
  /// An `[s3]` section that reaches it, directly or through another port.
  [[nodiscard]] std::string section(int through = 0) const;
  /// A folder of the bucket: empty, or ending in a slash.
  [[nodiscard]] std::unique_ptr<archive::Store> open(const std::string& folder, int through = 0) const;

 private:
  S3Server();

  Folder folder_;
  int port_;
  Process process_;
};

/// Carries connections to a loopback port, and breaks them on demand.
class CuttingProxy {
 public:
  explicit CuttingProxy(int target_port);

  [[nodiscard]] int port() const { return port_; }
  /// Once clients have sent this many more bytes, every connection is cut, later ones too.
  void cut_after(std::int64_t bytes) { budget_ = bytes; }
  /// The same, but connections stand still instead, until `mend`.
  void stall_after(std::int64_t bytes) {
    stalls_ = true;
    cut_after(bytes);
  }
  [[nodiscard]] bool spent() const { return budget_ < 0; }
  void mend() { budget_ = INT64_MAX; }

 private:
  void carry(const std::stop_token& stop, int accepted, int target_port);

  int port_ = 0;
  Descriptor listener_;
  std::atomic<std::int64_t> budget_ = INT64_MAX;
  std::atomic<bool> stalls_ = false;
  std::list<std::jthread> links_;
  std::jthread acceptor_;
};

/// The folder `archive` of a site, and the key that archives to it.
std::filesystem::path archive_folder(const Site& site);
std::string to_folder(const Site& site);
/// The published files of rows in that folder, oldest day first.
std::vector<std::filesystem::path> archived_files(const Site& site);

/// Configures the site, and puts that in force.
void declare(Site& site, const std::string& toml);

/// Restores all of `t` into a new table `back`.
Outcome restore_afresh(Site& site);

}  // namespace ebbkeep::test
