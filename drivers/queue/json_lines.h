#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "drivers/queue/json_row.h"

namespace ebbkeep {

struct LineBatch {
  std::vector<JsonRow> rows;
  std::int64_t last_line = 0;        ///< The last one read well, blank or not.
  std::int64_t bytes_read = 0;       ///< Of the whole input, so far.
  std::optional<std::string> error;  ///< What is wrong with the line after it.
  bool ended = false;                ///< Nothing follows: the input is over, or there is an error.
};

/// Reads JSON Lines in bounded memory. A byte order mark, CRLF and blank lines are passed over.
class JsonLines {
 public:
  /// Standard input, without a path or with `-`. Throws std::system_error when the file cannot be opened.
  JsonLines(const std::optional<std::string>& path, std::stop_token stop);
  JsonLines(const JsonLines&) = delete;
  JsonLines& operator=(const JsonLines&) = delete;
  ~JsonLines();

  /// A few megabytes of rows; fewer when a pipe is slow, so that no row waits long for those after it.
  LineBatch next();

  /// 0 for a pipe.
  [[nodiscard]] std::int64_t bytes_in_all() const;

 private:
  std::optional<std::string_view> take_line();
  void read_more();

  int descriptor_;
  std::stop_token stop_;
  std::string buffer_;
  std::size_t taken_ = 0;
  std::size_t searched_ = 0;
  bool at_end_ = false;
  std::int64_t line_ = 0;
  std::int64_t bytes_read_ = 0;
};

}  // namespace ebbkeep
