#include "daemon/service/log.h"

#include <cstdlib>
#include <iostream>

#include <boost/core/null_deleter.hpp>
#include <boost/log/attributes/value_extraction.hpp>
#include <boost/log/core.hpp>
#include <boost/log/sinks/sync_frontend.hpp>
#include <boost/log/sinks/text_ostream_backend.hpp>
#include <boost/log/sources/record_ostream.hpp>
#include <boost/log/sources/severity_logger.hpp>

#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep {

void start_log() {
  namespace logging = boost::log;
  const auto sink = boost::make_shared<logging::sinks::synchronous_sink<logging::sinks::text_ostream_backend>>();
  sink->locked_backend()->add_stream(boost::shared_ptr<std::ostream>(&std::clog, boost::null_deleter()));
  sink->locked_backend()->auto_flush(true);
  const bool journal = std::getenv("JOURNAL_STREAM") != nullptr;
  sink->set_formatter([journal](const logging::record_view& record, logging::formatting_ostream& out) {
    const auto severity = logging::extract_or_throw<Severity>("Severity", record);
    if (journal) {
      out << '<' << static_cast<int>(severity) << '>';
    } else {
      out << format_instant(std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()))
          << (severity == Severity::error     ? " error: "
              : severity == Severity::warning ? " warning: "
                                              : " ");
    }
    out << logging::extract_or_throw<std::string>("Message", record);
  });
  logging::core::get()->add_sink(sink);
}

void log(Severity severity, std::string_view line) {
  static boost::log::sources::severity_logger_mt<Severity> logger;
  BOOST_LOG_SEV(logger, severity) << printable(line);
}

bool Notices::update(const std::string& topic, const std::vector<Notice>& notices) {
  const auto before = standing_.extract(topic);
  for (const Notice& notice : notices) {
    const std::string& identity = notice.identity.empty() ? notice.line : notice.identity;
    standing_[topic].insert(identity);
    if (before.empty() || !before.mapped().contains(identity)) log(notice.severity, notice.line);
  }
  return !before.empty();
}

}  // namespace ebbkeep
