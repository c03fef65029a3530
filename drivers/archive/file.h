#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace ebbkeep::archive {

/// A failure of the archive's storage. The message names the file or the URL, and the cause.
struct StoreError : std::runtime_error {
  explicit StoreError(const std::string& message, std::error_code system = {})
      : std::runtime_error(system ? message + ": " + system.message() : message), cause(system) {}

  std::error_code cause;  ///< Set when a system call failed.
};

/// An open file. Every failure throws StoreError.
class File {
 public:
  /// `mode` is that of fopen.
  File(const std::filesystem::path& path, const char* mode);
  /// A file without a name in `folder`, which goes when it is closed, also by a kill.
  static File temporary(const std::filesystem::path& folder);

  void write(std::string_view bytes);
  /// Returns how many bytes it read: fewer than asked only at the end.
  std::size_t read(std::span<char> buffer);
  void rewind();
  void sync();

  // These read the file from its start.
  std::string text();
  std::string sha256();  ///< In hexadecimal.
  std::string md5();     ///< In base64.
  void copy_to(File& other);
  std::int64_t size();

 private:
  File(std::FILE* handle, std::string name);
  std::vector<unsigned char> digest(const char* algorithm);
  [[noreturn]] void fail(std::string_view action) const;
  template <class Take>
  void read_all(Take take);

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> handle_;
  std::string name_;
};

}  // namespace ebbkeep::archive
