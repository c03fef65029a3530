#include <doctest/doctest.h>
#include <fmt/core.h>

#include <csignal>
#include <fstream>

#include "core/text/text.h"
#include "tests/support/backlog.h"
#include "tests/support/relay.h"

namespace ebbkeep::test {
namespace {

/// Part of every password here, right or wrong, and the same when percent-encoded.
constexpr const char* telltale = "Xyzzy";

/// Makes NAME.key and a self-signed NAME.crt for a host.
void make_certificate(const Folder& folder, const std::string& name, const std::string& host = "IP:127.0.0.1") {
  const std::string stem = folder.path() / name;
  must_run({.command = {"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
                        "-nodes", "-subj", "/CN=" + name, "-addext", "subjectAltName=" + host, "-keyout", stem + ".key",
                        "-out", stem + ".crt"}});
  for (const std::string& path : {folder.path().string(), stem + ".key", stem + ".crt"}) hand_over(path);
}

ServerOptions with_tls(Backend backend, const Folder& folder, const std::string& host = "IP:127.0.0.1") {
  make_certificate(folder, "server", host);
  make_certificate(folder, "stranger");
  const std::string stem = folder.path() / "server";
  if (backend == Backend::mysql) return {.settings = {"ssl-cert=" + stem + ".crt", "ssl-key=" + stem + ".key"}};
  return {.settings = {"ssl=on", "ssl_cert_file=" + stem + ".crt", "ssl_key_file=" + stem + ".key"}};
}

void demand_password_and_tls(const DatabaseServer& server, Site& site, const std::string& password) {
  if (site.mysql()) {
    site.admin(fmt::format("ALTER USER {} IDENTIFIED BY '{}' REQUIRE SSL", site.user(), password));
    return;
  }
  std::ofstream{server.folder() / "pg_hba.conf"}
      << "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";
  site.admin(fmt::format("ALTER ROLE {} PASSWORD '{}'; SELECT pg_reload_conf()", site.user(), password));
  REQUIRE(eventually([&] { return site.ebbkeep({"status"}).status == 1; }));
}

void check_command(const Site& site, const std::vector<std::string>& command, int status) {
  const Outcome outcome = site.ebbkeep(command);
  INFO(join(command, " "), "\n", outcome.out, outcome.err);
  CHECK(outcome.status == status);
  CHECK_FALSE(outcome.says(telltale));
}

void check_daemon_is_discreet(Daemon& daemon) {
  const std::string arguments = read_file(fmt::format("/proc/{}/cmdline", daemon.pid()));
  CHECK((daemon.scrape() + daemon.process().output() + arguments).find(telltale) == std::string::npos);
}

TEST_CASE("a MySQL server without TLS is sent nothing when TLS is required") {
  const Folder keys;
  make_certificate(keys, "server");
  // Each kind of server needs one of these not to make a certificate for itself.
  DatabaseServer server{Backend::mysql, {.settings = {"loose-skip-ssl", "tls-version="}}};
  const Site site{server, Backend::mysql};
  const Relay relay{server.port()};
  for (const std::string mode : {"require", "verify-ca", "verify-full"}) {
    site.redirect(fmt::format("{}?sslmode={}&sslrootcert={}", site.url_at(relay.port()), mode,
                              (keys.path() / "server.crt").string()));
    CHECK(site.ebbkeep({"status"}).says("SSL is required"));
  }
  CHECK(relay.sent() == 0);
  site.redirect(site.url_at(relay.port()));
  site.must({"status"});
  CHECK(relay.sent() > 0);
}

TEST_CASE("each sslmode checks as much of a MySQL server's certificate as its name says") {
  const Folder keys;
  DatabaseServer server{Backend::mysql, with_tls(Backend::mysql, keys, "DNS:elsewhere.invalid")};
  const Site site{server, Backend::mysql};
  const auto encrypts = [&](const std::string& mode, const std::string& authority) {
    const std::string root = authority.empty() ? "" : "&sslrootcert=" + (keys.path() / authority).string();
    try {
      const auto db = connect(parse_endpoint(site.url() + "?sslmode=" + mode + root), std::chrono::seconds{1}, {});
      return !db->row("SHOW STATUS LIKE 'Ssl_cipher'")["Value"].text().empty();
    } catch (const DatabaseError&) {
      return false;
    }
  };
  CHECK(encrypts("require", ""));
  CHECK(encrypts("verify-ca", "server.crt"));
  CHECK_FALSE(encrypts("verify-ca", "stranger.crt"));
  CHECK_FALSE(encrypts("verify-ca", ""));
  CHECK_FALSE(encrypts("verify-full", "server.crt"));
}

TEST_CASE("passwords and TLS work on both engines, and no output holds a secret") {
  for (const Backend backend : {Backend::postgres, Backend::mysql}) {
    CAPTURE(to_string(backend));
    const Folder keys;
    DatabaseServer server{backend, with_tls(backend, keys)};
    Site site{server, backend};
    Backlog backlog{site};
    const auto db = site.connect();
    backlog.brake();
    demand_password_and_tls(server, site, "Xyzzy p@ss/#1");

    const auto url = [&](const std::string& password, const std::string& query) {
      return fmt::format("{}?{}", replace_all(site.url(), "@", password.empty() ? "@" : ":" + password + "@"), query);
    };
    const auto trusting = [&](const std::string& name) {
      return "sslmode=verify-full&sslrootcert=" + (keys.path() / name).string();
    };
    const std::string encoded = "Xyzzy%20p%40ss%2F%231";

    for (const std::string& refused : {url("XyzzyWrong", trusting("server.crt")),
                                       url(encoded, trusting("stranger.crt")), url(encoded, "sslmode=disable")}) {
      CAPTURE(refused);
      site.redirect(refused);
      check_command(site, {"status"}, 1);
      check_command(site, {"purge", "--json"}, 1);
    }
    site.redirect(url(encoded, "sslmode=sometimes"));
    CHECK_FALSE(site.ebbkeep({"status"}).says(telltale));

    site.redirect(url(encoded, trusting("server.crt")));
    for (const std::vector<std::string>& command :
         std::vector<std::vector<std::string>>{{"check", "--print"},
                                               {"check", "--print", "--json"},
                                               {"ensure", "--dry-run", "--sql"},
                                               {"status", "--json"},
                                               {"import"},
                                               {"import", "--json"}}) {
      check_command(site, command, 0);
    }
    CHECK_FALSE(site.ebbkeep({"doctor"}).says(telltale));

    // A rotated password is picked up by a reload, and cancelling a statement needs it too.
    site.redirect(url("", trusting("server.crt")),
                  fmt::format("password_file = \"{}\"", keys.write("password", "XyzzyStale\n").string()));
    Daemon daemon{site};
    INFO(daemon.process().output());
    CHECK(daemon.logs(site.mysql() ? "Access denied" : "password authentication failed"));
    keys.write("password", "Xyzzy p@ss/#1\n");
    daemon.process().signal(SIGHUP);
    REQUIRE(backlog.in_mid_batch());
    check_daemon_is_discreet(daemon);
    CHECK(daemon.stop() == 0);
    CHECK(eventually([&] { return backlog.held() == 0; }));

    backlog.release();
    Daemon next{site};
    CHECK(Backlog::settled(*db) == Backlog::finished());
    check_daemon_is_discreet(next);
  }
}

}  // namespace
}  // namespace ebbkeep::test
