#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace ebbkeep {

/// The values are syslog's.
enum class Severity { error = 3, warning = 4, info = 6 };

/// Sends the log to standard error: with priorities when that is the journal, else with times.
void start_log();
void log(Severity severity, std::string_view line);

/// Logs a standing condition when it begins, and not again while it lasts.
class Notices {
 public:
  struct Notice {
    Severity severity;
    std::string line;
    std::string identity = {};  ///< What makes two lines the same condition, when figures in them vary.
  };

  /// Replaces what holds for a topic. Returns whether anything held before.
  bool update(const std::string& topic, const std::vector<Notice>& notices);

 private:
  std::map<std::string, std::set<std::string>> standing_;
};

}  // namespace ebbkeep
