#include "drivers/archive/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <vector>

#include <fmt/format.h>
#include <openssl/evp.h>

namespace ebbkeep::archive {

File::File(std::FILE* handle, std::string name) : handle_(handle, std::fclose), name_(std::move(name)) {
  if (!handle_) fail("open");
}

File::File(const std::filesystem::path& path, const char* mode) : File(std::fopen(path.c_str(), mode), path.string()) {}

File File::temporary(const std::filesystem::path& folder) {
  std::string path = folder / ".ebbkeep-XXXXXX";
  const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
  if (descriptor >= 0) ::unlink(path.c_str());
  return {descriptor < 0 ? nullptr : ::fdopen(descriptor, "w+"), "a temporary file in " + folder.string()};
}

void File::fail(std::string_view action) const {
  const std::error_code cause(errno, std::generic_category());
  throw StoreError(fmt::format("cannot {} {}", action, name_), cause);
}

void File::write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), handle_.get()) != bytes.size()) fail("write");
}

std::size_t File::read(std::span<char> buffer) {
  const std::size_t size = std::fread(buffer.data(), 1, buffer.size(), handle_.get());
  if (std::ferror(handle_.get()) != 0) fail("read");
  return size;
}

void File::rewind() {
  if (std::fseek(handle_.get(), 0, SEEK_SET) != 0) fail("write");
}

void File::sync() {
  if (std::fflush(handle_.get()) != 0 || ::fsync(::fileno(handle_.get())) != 0) fail("write");
}

template <class Take>
void File::read_all(Take take) {
  rewind();
  std::vector<char> buffer(std::size_t{1} << 16);
  for (std::size_t size = read(buffer); size > 0; size = read(buffer)) take(std::string_view(buffer.data(), size));
}

std::string File::text() {
  std::string text;
  read_all([&](std::string_view bytes) { text += bytes; });
  return text;
}

std::vector<unsigned char> File::digest(const char* algorithm) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit_ex(context.get(), EVP_get_digestbyname(algorithm), nullptr) != 1)
    throw StoreError(fmt::format("OpenSSL offers no {}", algorithm));
  read_all([&](std::string_view bytes) { EVP_DigestUpdate(context.get(), bytes.data(), bytes.size()); });
  std::vector<unsigned char> bytes(static_cast<std::size_t>(EVP_MD_CTX_get_size(context.get())));
  EVP_DigestFinal_ex(context.get(), bytes.data(), nullptr);
  return bytes;
}

std::string File::sha256() {
  return fmt::format("{:02x}", fmt::join(digest("SHA256"), ""));
}

std::string File::md5() {
  const std::vector<unsigned char> bytes = digest("MD5");
  std::array<unsigned char, 25> base64{};
  const int size = EVP_EncodeBlock(base64.data(), bytes.data(), static_cast<int>(bytes.size()));
  return {base64.begin(), base64.begin() + size};
}

void File::copy_to(File& other) {
  read_all([&](std::string_view bytes) { other.write(bytes); });
}

std::int64_t File::size() {
  if (std::fseek(handle_.get(), 0, SEEK_END) != 0) fail("write");
  return std::ftell(handle_.get());
}

}  // namespace ebbkeep::archive
