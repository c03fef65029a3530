#include "tests/support/site.h"

#include <atomic>
#include <csignal>

#include "core/text/text.h"

namespace ebbkeep::test {
namespace {

/// Names are of one length, so that none is a prefix of another.
std::string next_name() {
  static std::atomic<int> count{10000};
  return "site" + std::to_string(++count);
}

Launch command_for(const Site& site, const std::vector<std::string>& arguments, const std::string& input) {
  Launch launch{.command = {binary(), "-c", site.config_file()}, .input = input};
  launch.command.insert(launch.command.end(), arguments.begin(), arguments.end());
  return launch;
}

Launch prepare_daemon(const Site& site, int port, const std::string& extra,
                      const std::vector<std::string>& environment) {
  std::string settings = "[daemon]\nlisten = \"127.0.0.1:" + std::to_string(port) + "\"\n";
  for (const std::string timer : {"retention", "drain", "drift", "sample"}) settings += timer + "_every = \"200 ms\"\n";
  site.folder().write("ebbkeep.d/00-daemon.toml", settings);
  site.folder().write("ebbkeep.d/01-daemon.toml", "[daemon]\n" + extra + "\n");
  Launch launch = command_for(site, {"run"}, "");
  launch.environment = environment;
  return launch;
}

}  // namespace

Site::Site(DatabaseServer& server, Backend backend) : server_(server), backend_(backend), database_(next_name()) {
  const auto db = server_.connect();
  const auto run = [&](std::string_view statement) { db->run(replace_all(statement, "SITE", database_)); };
  if (mysql()) {
    run("CREATE DATABASE SITE; CREATE USER SITE; GRANT ALL ON SITE.* TO SITE WITH GRANT OPTION");
  } else {
    run("CREATE ROLE SITE LOGIN");
    run("CREATE DATABASE SITE OWNER SITE");
  }
  if (backend == Backend::timescale || backend == Backend::apache) admin("CREATE EXTENSION timescaledb");
  configure("");
}

Site::~Site() {
  connection_.reset();
  try {
    const auto db = server_.connect();
    if (mysql()) {
      // An open transaction would hold the drop up, and MySQL has no FORCE.
      db->run("SET SESSION lock_wait_timeout = 1; DROP DATABASE " + database_);
    } else {
      db->run("DROP DATABASE " + database_ + " WITH (FORCE)");
    }
  } catch (const DatabaseError&) {
    // The test has stopped its server, or holds a lock. The database goes with the server.
  }
}

std::string Site::url() const {
  return server_.url(database_, user());
}

std::unique_ptr<Connection> Site::connect(const std::string& role) const {
  return server_.connect(database_, role.empty() ? user() : role);
}

Result Site::sql(const std::string& statements, const Parameters& parameters) {
  if (!connection_) connection_ = connect();
  try {
    return connection_->run(statements, parameters);
  } catch (const DatabaseError& error) {
    if (error.ends_session()) reconnect();
    throw;
  }
}

Result Site::admin(const std::string& statements) {
  return server_.connect(database_)->run(statements);
}

std::string Site::text(const std::string& query) {
  std::vector<std::string> lines;
  for (const Row& row : sql(query).rows) {
    std::vector<std::string> fields;
    for (const Value& field : row) fields.push_back(field.maybe_text().value_or("NULL"));
    lines.push_back(join(fields, "|"));
  }
  return join(lines, "\n");
}

std::int64_t Site::number(const std::string& query) {
  return sql(query).rows.at(0).at(0).integer();
}

std::int64_t Site::count(const std::string& from_where) {
  return number("SELECT count(*) FROM " + from_where);
}

void Site::configure(const std::string& toml) {
  // Renamed into place, so that a daemon that is reloading never reads half of it.
  std::filesystem::rename(folder_.write("next", "[database]\nurl = \"" + url() + "\"\n" + toml + "\n"), config_file());
}

std::string Site::url_at(int port) const {
  return replace_all(url(), ":" + std::to_string(server_.port()), ":" + std::to_string(port));
}

void Site::redirect(const std::string& url, const std::string& extra) const {
  folder_.write("ebbkeep.d/02-database.toml", "[database]\nurl = \"" + url + "\"\n" + extra + "\n");
}

std::filesystem::path Site::config_file() const {
  return folder_.path() / "ebbkeep.toml";
}

Process Site::start(const std::vector<std::string>& arguments, const std::string& input) const {
  return Process{command_for(*this, arguments, input)};
}

Outcome Site::ebbkeep(const std::vector<std::string>& arguments, const std::string& input) const {
  return start(arguments, input).wait();
}

Outcome Site::must(const std::vector<std::string>& arguments, const std::string& input) const {
  return must_run(command_for(*this, arguments, input));
}

Daemon::Daemon(const Site& site, const std::string& extra, const std::vector<std::string>& environment)
    : port_(free_port()), process_(prepare_daemon(site, port_, extra, environment)) {
  // Until it answers, it may not have read its files or be handling signals.
  if (extra.find("listen") != std::string::npos) return;
  eventually([&] { return !process_.running() || !scrape().empty(); }, std::chrono::seconds{20});
}

std::string Daemon::scrape() const {
  return http_get(port_, "/metrics");
}

std::optional<double> Daemon::metric(const std::string& series) const {
  const std::string body = scrape();
  const std::string start = "\nebbkeep_" + series + " ";
  const auto found = body.find(start);
  if (found == std::string::npos) return std::nullopt;
  return std::stod(body.substr(found + start.size()));
}

bool Daemon::reaches(const std::string& series, double value) const {
  return eventually([&] { return metric(series) == value; });
}

int Daemon::stop() {
  process_.signal(SIGTERM);
  return eventually([&] { return !process_.running(); }, std::chrono::seconds{10}) ? process_.wait().status : -1;
}

bool Daemon::logs(const std::string& text) const {
  return eventually([&] { return process_.output().find(text) != std::string::npos; });
}

}  // namespace ebbkeep::test
