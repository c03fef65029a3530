#include "drivers/queue/json_lines.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <system_error>
#include <utility>

#include "core/text/ascii.h"

namespace ebbkeep {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t batch_rows = 10'000;
constexpr std::size_t batch_bytes = std::size_t{2} << 20;
constexpr std::size_t read_bytes = std::size_t{64} << 10;
constexpr auto longest_wait = std::chrono::milliseconds{200};
constexpr int poll_milliseconds = 50;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// What to do about the commonest files that are not JSON Lines.
std::string_view advice(std::string_view line) {
  if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF")) return "; convert the file from UTF-16 to UTF-8";
  if (line.starts_with('[')) return "; put one object on each line, as jq -c '.[]' does";
  if (line == "{") return "; put each object on one line, as jq -c . does";
  if (line.find("}\r{") != std::string_view::npos) return "; end the lines with LF or CRLF, not with CR";
  if (line.find("NaN") != std::string_view::npos || line.find("Infinity") != std::string_view::npos) {
    return "; JSON has no NaN or Infinity, so write them as strings, or as null";
  }
  return "";
}

}  // namespace

JsonLines::JsonLines(const std::optional<std::string>& path, std::stop_token stop)
    : descriptor_(path.value_or("-") == "-" ? STDIN_FILENO : open(path->c_str(), O_RDONLY | O_CLOEXEC)),
      stop_(std::move(stop)) {
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), path.value_or("-"));
}

JsonLines::~JsonLines() {
  if (descriptor_ != STDIN_FILENO) close(descriptor_);
}

std::int64_t JsonLines::bytes_in_all() const {
  struct stat status {};
  return fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

// A line that has outgrown the limit is given as it is, to be refused without reading the rest of it.
std::optional<std::string_view> JsonLines::take_line() {
  const std::size_t newline = buffer_.find('\n', searched_);
  const std::size_t end = std::min(newline, buffer_.size());
  searched_ = end;
  const bool whole = newline != std::string::npos || (at_end_ && end > taken_);
  if (!whole && end - taken_ <= row_size_limit + byte_order_mark.size() + 1) return std::nullopt;
  const std::string_view line = std::string_view(buffer_).substr(taken_, end - taken_);
  searched_ = taken_ = std::min(end + 1, buffer_.size());
  return line;
}

void JsonLines::read_more() {
  if (stop_.stop_requested()) throw std::runtime_error("stopped before it was read");
  pollfd input{descriptor_, POLLIN, 0};
  if (poll(&input, 1, poll_milliseconds) <= 0) return;
  buffer_.erase(0, taken_);
  searched_ -= std::exchange(taken_, 0);
  const std::size_t held = buffer_.size();
  // Room for the longest line, taken at once: untouched pages cost nothing, and growing by doubling would.
  buffer_.reserve(row_size_limit + 2 * read_bytes);
  buffer_.resize(held + read_bytes);
  const ssize_t got = read(descriptor_, buffer_.data() + held, read_bytes);
  buffer_.resize(held + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
  if (got < 0 && errno != EINTR && errno != EAGAIN)
    throw std::system_error(errno, std::generic_category(), "cannot be read");
  at_end_ = got == 0;
  bytes_read_ += std::max<ssize_t>(got, 0);
}

LineBatch JsonLines::next() {
  LineBatch batch;
  std::string_view line;
  try {
    auto due = Clock::time_point::max();
    for (std::size_t bytes = 0; batch.rows.size() < batch_rows && bytes < batch_bytes;) {
      if (const auto taken = take_line()) {
        line = *taken;
        consume(line, byte_order_mark);
        if (line.size() <= row_size_limit + 1) line = trimmed(line);
        if (!line.empty()) batch.rows.push_back(parse_row(line_ + 1, line));
        if (bytes == 0) due = Clock::now() + longest_wait;
        bytes += line.size();
        ++line_;
      } else if (at_end_ || Clock::now() >= due) {
        batch.ended = at_end_;
        break;
      } else {
        read_more();
      }
    }
  } catch (const std::invalid_argument& error) {
    batch.error = error.what() + std::string(advice(line));
  } catch (const std::runtime_error& error) {
    batch.error = error.what();
  }
  batch.ended |= batch.error.has_value();
  batch.last_line = line_;
  batch.bytes_read = bytes_read_;
  return batch;
}

}  // namespace ebbkeep
