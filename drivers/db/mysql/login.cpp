#include "drivers/db/mysql/login.h"

#include <string>

#include "drivers/db/wire.h"

// libmariadb exports this for tracing, and leaves it out of its headers. The callback follows each read and write.
extern "C" int ma_pvio_register_callback(my_bool add,
                                         void (*callback)(int is_write, MYSQL*, const unsigned char*, std::size_t));

namespace ebbkeep::mysql {
namespace {

/// The connection that this thread is making, if it must have TLS but need not have a certificate for its host's name.
thread_local MYSQL* any_name_will_do = nullptr;

// One option makes libmariadb both insist on TLS and check the host's name; without it, the login is sent in clear to
// a server that offers no TLS. So the option is on until the first write, the request for TLS, and off after that. A
// given sslrootcert is checked either way.
void after_transfer(int is_write, MYSQL* handle, const unsigned char* /*bytes*/, std::size_t /*size*/) {
  if (is_write == 0 || handle != any_name_will_do) return;
  const my_bool off = 0;
  mysql_options(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &off);
}

Handle new_handle() {
  // mysql_init would start the library too, but not safely from two threads.
  [[maybe_unused]] static const int started =
      mysql_library_init(0, nullptr, nullptr) + ma_pvio_register_callback(1, after_transfer);
  return {mysql_init(nullptr), mysql_close};
}

}  // namespace

Handle log_in(const Endpoint& endpoint) {
  const auto setting = [&](const std::string& key) {
    const auto found = endpoint.settings.find(key);
    return found == endpoint.settings.end() ? nullptr : found->second.c_str();
  };
  Handle owned = new_handle();
  MYSQL* const handle = owned.get();
  const unsigned off = 0;
  const auto seconds = static_cast<unsigned>(connect_timeout.count());
  const unsigned long packet_limit = 1UL << 30;
  mysql_options(handle, MYSQL_OPT_LOCAL_INFILE, &off);
  mysql_options(handle, MYSQL_OPT_CONNECT_TIMEOUT, &seconds);
  mysql_options(handle, MYSQL_OPT_MAX_ALLOWED_PACKET, &packet_limit);
  mysql_options(handle, MYSQL_SET_CHARSET_NAME, "utf8mb4");

  const char* const port = setting("port");
  const char* const path = setting("socket");
  // The library takes `localhost` to mean its default socket, even when given a port.
  const unsigned protocol = path != nullptr ? MYSQL_PROTOCOL_SOCKET : port != nullptr ? MYSQL_PROTOCOL_TCP : 0;
  mysql_options(handle, MYSQL_OPT_PROTOCOL, &protocol);

  const std::string mode = setting("sslmode") != nullptr ? setting("sslmode") : path != nullptr ? "disable" : "prefer";
  const my_bool encrypt = mode != "disable" ? 1 : 0;
  const my_bool insist = mode != "disable" && mode != "prefer" ? 1 : 0;
  if (encrypt != 0)
    mysql_ssl_set(handle, setting("sslkey"), setting("sslcert"), setting("sslrootcert"), nullptr, nullptr);
  mysql_options(handle, MYSQL_OPT_SSL_ENFORCE, &encrypt);
  mysql_options(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &insist);

  // The system's authorities sign for anyone, so with those the name is always checked.
  const bool any_name = mode == "require" || (mode == "verify-ca" && setting("sslrootcert") != nullptr);
  any_name_will_do = any_name ? handle : nullptr;
  const MYSQL* const connected = mysql_real_connect(
      handle, path != nullptr ? "localhost" : setting("host"), setting("user"), endpoint.password.c_str(),
      setting("dbname"), port != nullptr ? static_cast<unsigned>(std::stoul(port)) : 0, path, CLIENT_MULTI_STATEMENTS);
  any_name_will_do = nullptr;
  if (connected == nullptr)
    throw DatabaseError(Fault::connection, std::to_string(mysql_errno(handle)), mysql_error(handle));
  return owned;
}

}  // namespace ebbkeep::mysql
