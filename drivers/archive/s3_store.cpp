// The only file that includes libcurl.
#include <cstdlib>
#include <exception>
#include <thread>

#include <curl/curl.h>
#include <fmt/core.h>

#include "core/archive/credentials.h"
#include "core/text/text.h"
#include "drivers/archive/store.h"
#include "drivers/db/connection.h"

namespace ebbkeep::archive {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view sha256_of_nothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
constexpr int most_attempts = 3;

std::string environment(const char* name, const std::string& otherwise = "") {
  const char* const value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : otherwise;
}

Credentials find_credentials(const S3Settings& settings) {
  if (settings.credentials_file) {
    try {
      return parse_credentials(File(*settings.credentials_file, "re").text(), environment("AWS_PROFILE", "default"));
    } catch (const std::invalid_argument& error) {
      throw StoreError(fmt::format("the credentials file {} {}", *settings.credentials_file, error.what()));
    }
  }
  Credentials found{environment("AWS_ACCESS_KEY_ID"), environment("AWS_SECRET_ACCESS_KEY"),
                    environment("AWS_SESSION_TOKEN")};
  if (found.key_id.empty() || found.secret.empty()) {
    throw StoreError(
        "there are no S3 credentials: set s3.credentials_file, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  return found;
}

/// The URL of a bucket, without a last slash. AWS's certificate does not cover a bucket's name that holds a dot.
std::string bucket_url(const std::string& bucket, const std::string& region,
                       const std::optional<std::string>& endpoint) {
  if (endpoint) return fmt::format("{}/{}", endpoint->substr(0, endpoint->find_last_not_of('/') + 1), bucket);
  if (bucket.find('.') != std::string::npos) return fmt::format("https://s3.{}.amazonaws.com/{}", region, bucket);
  return fmt::format("https://{}.s3.{}.amazonaws.com", bucket, region);
}

/// The text of each element of that name, in an answer of S3's.
std::vector<std::string> elements(std::string_view xml, std::string_view name) {
  const std::string open = fmt::format("<{}>", name);
  std::vector<std::string> texts;
  for (std::size_t at = xml.find(open); at != std::string_view::npos; at = xml.find(open, at)) {
    at += open.size();
    std::string text(xml.substr(at, xml.find('<', at) - at));
    for (const auto& [entity, character] : {std::pair{"&lt;", "<"},
                                            {"&gt;", ">"},
                                            {"&quot;", "\""},
                                            {"&#34;", "\""},
                                            {"&apos;", "'"},
                                            {"&#39;", "'"},
                                            {"&amp;", "&"}}) {
      text = replace_all(text, entity, character);
    }
    texts.push_back(std::move(text));
  }
  return texts;
}

struct Request {
  const char* method = "GET";
  std::string target;  ///< What follows the bucket's URL, encoded.
  std::string header;
  File* upload = nullptr;
  std::optional<File>* download = nullptr;  ///< Takes the body of a successful answer.
};

/// One attempt at a request, as libcurl's callbacks see it.
struct Transfer {
  CURL* handle;
  const Request& request;
  const std::stop_token& stop;
  std::string body;
  std::exception_ptr error;

  [[nodiscard]] long status() const {
    long code = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  static std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t size, Transfer* self) {
    try {
      if (self->request.download != nullptr && self->status() == 200) {
        self->request.download->value().write({bytes, size});
      } else {
        self->body.append(bytes, size);
      }
      return size;
    } catch (...) {
      self->error = std::current_exception();
      return 0;
    }
  }

  static std::size_t send(char* bytes, std::size_t one, std::size_t size, Transfer* self) {
    try {
      return self->request.upload == nullptr ? 0 : self->request.upload->read({bytes, one * size});
    } catch (...) {
      self->error = std::current_exception();
      return CURL_READFUNC_ABORT;
    }
  }

  static int poll(Transfer* self, curl_off_t /*total down*/, curl_off_t /*down*/, curl_off_t /*total up*/,
                  curl_off_t /*up*/) {
    return self->stop.stop_requested() ? 1 : 0;
  }
};

CURL* new_handle() {
  // curl_easy_init would do this too, but not safely from two threads.
  [[maybe_unused]] static const CURLcode library = curl_global_init(CURL_GLOBAL_DEFAULT);
  return curl_easy_init();
}

class S3Store final : public Store {
 public:
  S3Store(Location where, const S3Settings& settings, std::stop_token stop)
      : Store(std::move(where)),
        credentials_(find_credentials(settings)),
        region_(settings.region.value_or(environment("AWS_REGION", environment("AWS_DEFAULT_REGION", "us-east-1")))),
        bucket_url_(bucket_url(location.bucket.value(), region_, settings.endpoint)),
        stop_(std::move(stop)) {}

  std::vector<std::string> list(const std::string& prefix) override {
    std::vector<std::string> keys;
    for (std::string resume;;) {
      // libcurl signs the parameters in the order given, and S3 in alphabetical order.
      const std::string answer = perform(
          {.target = fmt::format("/?{}list-type=2&prefix={}", resume, percent_encode(location.folder + prefix))},
          "list", prefix);
      if (answer.find("<ListBucketResult") == std::string::npos)
        throw StoreError("cannot list " + location.url() + ": the endpoint does not answer as S3 does");
      for (const std::string& key : elements(answer, "Key")) {
        if (key.starts_with(location.folder + prefix)) keys.push_back(key.substr(location.folder.size()));
      }
      const std::vector<std::string> token = elements(answer, "NextContinuationToken");
      if (token.empty() || token.front().empty()) return keys;
      resume = fmt::format("continuation-token={}&", percent_encode(token.front()));
    }
  }

  File get(const std::string& key) override {
    std::optional<File> content;
    perform({.target = path(key), .download = &content}, "read", key);
    return std::move(content).value();
  }

  void put(const std::string& key, File& content) override {
    // Not every store checks the signed hash. SeaweedFS takes an upload that was cut before its first byte for an empty
    // object, which can then replace the one that a later attempt has stored.
    perform({.method = "PUT", .target = path(key), .header = "Content-MD5: " + content.md5(), .upload = &content},
            "write", key);
  }

  void move(const std::string& from, const std::string& to) override {
    const std::string answer =
        perform({.method = "PUT",
                 .target = path(to),
                 .header = fmt::format("x-amz-copy-source: /{}{}", *location.bucket, path(from))},
                "write", to);
    // S3 sends its status before it copies, so a copy that fails can still have the status 200.
    if (elements(answer, "ETag").empty())
      throw StoreError(fmt::format("cannot write {}: {}", location.url(to), explain(answer, 200)));
    remove(from);
  }

  void remove(const std::string& key) override { perform({.method = "DELETE", .target = path(key)}, "remove", key); }

  File scratch() override { return File::temporary(environment("TMPDIR", "/var/tmp")); }

 private:
  [[nodiscard]] std::string path(const std::string& key) const {
    return "/" + percent_encode(location.folder + key, "/");
  }

  /// Returns the answer's body. Failures of the network and of the server are tried again.
  std::string perform(const Request& request, std::string_view action, const std::string& key) {
    const std::string payload_hash =
        request.upload != nullptr ? request.upload->sha256() : std::string(sha256_of_nothing);
    for (int attempt = 1;; ++attempt) {
      Transfer transfer{handle_.get(), request, stop_};
      const CURLcode result = send(transfer, payload_hash);
      if (transfer.error) std::rethrow_exception(transfer.error);
      if (stop_.stop_requested()) throw DatabaseError(Fault::stopped, "", "stopped");
      const long status = result == CURLE_OK ? transfer.status() : 0;
      if (status / 100 == 2) return std::move(transfer.body);
      const bool passing = status == 0 || status >= 500 || status == 408 || status == 429;
      if (!passing || attempt == most_attempts) {
        throw StoreError(fmt::format("cannot {} {}: {}", action, location.url(key),
                                     status == 0 ? curl_easy_strerror(result) : explain(transfer.body, status)));
      }
      std::this_thread::sleep_for(attempt * 200ms);
    }
  }

  CURLcode send(Transfer& transfer, const std::string& payload_hash) {
    const Request& request = transfer.request;
    if (request.download != nullptr) request.download->emplace(scratch());
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
        curl_slist_append(nullptr, ("x-amz-content-sha256: " + payload_hash).c_str()), curl_slist_free_all);
    if (!request.header.empty()) curl_slist_append(headers.get(), request.header.c_str());
    if (!credentials_.session_token.empty())
      curl_slist_append(headers.get(), ("x-amz-security-token: " + credentials_.session_token).c_str());

    CURL* const handle = handle_.get();
    curl_easy_reset(handle);
    curl_easy_setopt(handle, CURLOPT_URL, (bucket_url_ + request.target).c_str());
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request.method);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(handle, CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", region_).c_str());
    curl_easy_setopt(handle, CURLOPT_USERNAME, credentials_.key_id.c_str());
    curl_easy_setopt(handle, CURLOPT_PASSWORD, credentials_.secret.c_str());
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, 30L);
    curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, &Transfer::poll);
    curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &transfer);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, &Transfer::receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
    if (std::string_view(request.method) == "PUT") {
      curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
      curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE,
                       curl_off_t{request.upload != nullptr ? request.upload->size() : 0});
      curl_easy_setopt(handle, CURLOPT_READFUNCTION, &Transfer::send);
      curl_easy_setopt(handle, CURLOPT_READDATA, &transfer);
      if (request.upload != nullptr) request.upload->rewind();
    }
    return curl_easy_perform(handle);
  }

  /// The server's reason for a refusal, without any credential that it echoes.
  [[nodiscard]] std::string explain(const std::string& answer, long status) const {
    std::string text = fmt::format("HTTP {}", status);
    for (const char* part : {"Code", "Message"}) {
      for (const std::string& said : elements(answer, part)) text += ": " + said;
    }
    for (const std::string* secret : {&credentials_.session_token, &credentials_.secret, &credentials_.key_id}) {
      if (!secret->empty()) text = replace_all(text, *secret, "***");
    }
    return printable(text);
  }

  Credentials credentials_;
  std::string region_;
  std::string bucket_url_;
  std::stop_token stop_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{new_handle(), curl_easy_cleanup};
};

}  // namespace

std::unique_ptr<Store> open_bucket(Location location, const S3Settings& settings, std::stop_token stop) {
  return std::make_unique<S3Store>(std::move(location), settings, std::move(stop));
}

}  // namespace ebbkeep::archive
