#pragma once

#include <memory>

#include <mysql.h>

#include "core/model/endpoint.h"

namespace ebbkeep::mysql {

using Handle = std::unique_ptr<MYSQL, decltype(&mysql_close)>;

/// Connects and logs in. With `sslmode=require` or stricter, nothing is sent to a server that offers no TLS. Throws
/// Fault::connection.
Handle log_in(const Endpoint& endpoint);

}  // namespace ebbkeep::mysql
