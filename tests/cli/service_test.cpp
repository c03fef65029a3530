#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <csignal>
#include <iterator>
#include <sstream>

#include "core/text/text.h"
#include "tests/support/backlog.h"
#include "tests/support/descriptor.h"

// What is installed, and how the daemon behaves as a systemd service.
namespace ebbkeep::test {
namespace {

namespace fs = std::filesystem;

bool holds(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

fs::path build_folder() {
  return fs::read_symlink("/proc/self/exe").parent_path();
}

void install(const fs::path& prefix) {
  must_run({.command = {"cmake", "--install", build_folder(), "--prefix", prefix}});
}

/// The rest of the first line that starts so.
std::string after(const std::string& text, const std::string& start) {
  const std::size_t from = text.find("\n" + start);
  REQUIRE_MESSAGE(from != std::string::npos, start);
  const std::string rest = text.substr(from + 1 + start.size());
  return rest.substr(0, rest.find('\n'));
}

/// The service manager's end of $NOTIFY_SOCKET.
class NotifySocket {
 public:
  explicit NotifySocket(const fs::path& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.string().copy(address.sun_path, sizeof address.sun_path - 1);
    checked(bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
  }

  /// Waits for an assignment that starts so, passing over those before it, and returns it.
  std::string next(const std::string& start) {
    eventually([&] {
      std::array<char, 4096> block;
      for (ssize_t got = 0; (got = recv(socket_, block.data(), block.size(), MSG_DONTWAIT)) > 0;) {
        unread_.append(block.data(), static_cast<std::size_t>(got)) += '\n';
      }
      return holds(unread_, "\n" + start);
    });
    std::string line = start + after(unread_, start);
    unread_.erase(0, unread_.find("\n" + start) + 1 + line.size());
    return line;
  }

 private:
  Descriptor socket_{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  std::string unread_ = "\n";
};

void check_does_its_job(const fs::path& program) {
  Site site{Backend::postgres};
  Backlog backlog{site};
  site.folder().write("ebbkeep.d/quiet.toml", "[daemon]\nlisten = \"off\"");
  Process daemon{{.command = {"env", "--chdir=/", program, "run"},
                  .environment = {"EBBKEEP_CONFIG=" + site.config_file().string()}}};
  INFO(daemon.output());
  CHECK(backlog.settled() == Backlog::finished());
  CHECK(daemon.end(SIGTERM).status == 0);
}

TEST_CASE("service: readiness, status, watchdog, reload and stop are reported over a notify socket") {
  DatabaseServer server{Backend::postgres};
  Site site{server, Backend::postgres};
  Backlog backlog{site};
  backlog.brake();
  const fs::path path = site.folder().path() / "notify";
  NotifySocket manager{path};
  Daemon daemon{site, "", {"NOTIFY_SOCKET=" + path.string(), "WATCHDOG_USEC=200000"}};
  INFO(daemon.process().output());
  CHECK(manager.next("READY=") == "READY=1");

  // The watchdog is fed while every worker is stuck.
  REQUIRE(backlog.in_mid_batch());
  for (int beat = 0; beat < 12; ++beat) CHECK(manager.next("WATCHDOG=") == "WATCHDOG=1");

  const auto reload_by_unit = [&] {
    std::string script = after(read_file(source_folder() / "systemd/ebbkeep.service"), "ExecReload=/bin/sh -c '");
    script.pop_back();
    return run_program(
        {.command = {"/bin/sh", "-c", replace_all(script, "$$", "$")},
         .environment = {"PATH=" + binary().parent_path().string(), fmt::format("MAINPID={}", daemon.pid()),
                         "EBBKEEP_CONFIG=" + site.config_file().string()}});
  };
  site.folder().write("ebbkeep.d/edit.toml", "[tables.events]\nretension = \"1 day\"");
  const Outcome refused = reload_by_unit();
  CHECK(refused.status == 78);
  CHECK(refused.says("retension"));
  CHECK(manager.next("RELOADING=") == "RELOADING=1");
  CHECK(manager.next("READY=") == "READY=1");
  CHECK(daemon.reaches("config_last_reload_successful", 0));

  site.folder().write("ebbkeep.d/edit.toml", "");
  CHECK(reload_by_unit().status == 0);
  CHECK(manager.next("RELOADING=") == "RELOADING=1");
  CHECK(manager.next("READY=") == "READY=1");
  CHECK(daemon.reaches("config_last_reload_successful", 1));

  server.crash();
  CHECK(eventually([&] { return holds(manager.next("STATUS="), "database"); }));
  CHECK(daemon.stop() == 0);
  CHECK(manager.next("STOPPING=") == "STOPPING=1");
}

TEST_CASE("service: cmake --install gives a working program and sound, hardened units") {
  const Folder prefix;
  install(prefix.path());
  const fs::path program = prefix.path() / "bin/ebbkeep";
  check_does_its_job(program);
  CHECK(run_program({.command = {program, "check", "-c", prefix.path() / "share/ebbkeep/ebbkeep.toml"}}).status == 0);

  for (const std::string name : {"ebbkeep.service", "ebbkeep@.service"}) {
    CAPTURE(name);
    const std::string text = read_file(prefix.path() / "lib/systemd/system" / name);
    CHECK(after(text, "Environment=EBBKEEP_CONFIG=/etc/ebbkeep/") == (holds(name, "@") ? "%i.toml" : "ebbkeep.toml"));
    // What the service may write has to outlast it, since it could be an archive.
    for (const char* setting : {"StateDirectory=ebbkeep", "Environment=TMPDIR=/var/lib/ebbkeep", "ProtectSystem=strict",
                                "PrivateTmp=no", "ReadOnlyPaths=/dev"}) {
      CHECK_MESSAGE(holds(text, fmt::format("\n{}\n", setting)), setting);
    }
    CHECK_FALSE((holds(text, "DynamicUser") || holds(text, "TemporaryFileSystem") || holds(text, "ReadWritePaths")));
    // systemd looks for a bare name only under /usr and /usr/local.
    const fs::path unit = prefix.write(replace_all(name, "@", "@shop"),
                                       replace_all(text, "ExecStart=ebbkeep", "ExecStart=" + program.string()));
    const Outcome verified = run_program({.command = {"systemd-analyze", "verify", "--recursive-errors=no", unit},
                                          .environment = {"MANPATH=" + (prefix.path() / "share/man").string()}});
    CHECK_MESSAGE(verified.status == 0, verified.out, verified.err);
    const Outcome scored =
        run_program({.command = {"systemd-analyze", "security", "--offline=true", "--threshold=20", unit}});
    CHECK_MESSAGE(scored.status == 0, scored.out, scored.err);
  }
}

TEST_CASE("service: the package installs, upgrades keeping the configuration, and is removed") {
  const Folder work;
  must_run({.command = {source_folder() / "systemd/debian/build-package", build_folder(), work.path()}});
  const fs::path package = fs::directory_iterator {
    work.path()
    } -> path();
  CHECK(holds(must_run({.command = {"dpkg-deb", "--field", package, "Depends"}}).out, "libc6"));

  // A root of its own, in which we may pass for its owner.
  const fs::path root = work.path() / "root";
  work.write("root/var/lib/dpkg/status", "");
  // No systemd runs there, so what the scripts ask of it is only printed.
  fs::create_directories(root / "run/systemd/system");
  fs::permissions(work.write("bin/systemctl", "#!/bin/sh\necho systemctl \"$@\"\n"), fs::perms::owner_all);
  const auto dpkg = [&](const std::string& action, const std::string& operand) {
    return must_run({.command = {"fakeroot", "dpkg", "--root=" + root.string(), "--log=/dev/null",
                                 "--force-script-chrootless", "--force-depends", action, operand},
                     .environment = {"PATH=" + (work.path() / "bin").string() + ":/usr/sbin:/usr/bin:/sbin:/bin"}});
  };
  CHECK_FALSE(dpkg("--install", package).says("systemctl start"));
  for (const char* file :
       {"lib/systemd/system/ebbkeep.service", "lib/systemd/system/ebbkeep@.service", "share/man/man1/ebbkeep.1.gz",
        "share/bash-completion/completions/ebbkeep", "share/ebbkeep/alerts.yml", "share/ebbkeep/dashboard.json"}) {
    CHECK_MESSAGE(fs::exists(root / "usr" / file), file);
  }
  CHECK(holds(read_file(root / "etc/passwd"), "ebbkeep:"));
  CHECK((fs::status(root / "etc/ebbkeep").permissions() & fs::perms::others_all) == fs::perms::none);
  check_does_its_job(root / "usr/bin/ebbkeep");

  CHECK(read_file(root / "etc/ebbkeep/ebbkeep.toml") == read_file(root / "usr/share/ebbkeep/ebbkeep.toml"));
  // dpkg stops to ask about a conffile that both the administrator and a release have changed.
  CHECK_FALSE(fs::exists(root / "var/lib/dpkg/info/ebbkeep.conffiles"));
  const fs::path settings = work.write("root/etc/ebbkeep/ebbkeep.toml", "# edited\n");
  REQUIRE(fs::is_directory(root / "var/lib/ebbkeep"));
  const fs::path archived = work.write("root/var/lib/ebbkeep/archive/rows", "");
  const Outcome upgrade = dpkg("--install", package);
  CHECK(upgrade.says("systemctl try-restart ebbkeep.service ebbkeep@*.service"));
  CHECK_FALSE(upgrade.says("systemctl stop"));
  CHECK(read_file(settings) == "# edited\n");
  CHECK(dpkg("--remove", "ebbkeep").says("systemctl stop ebbkeep.service ebbkeep@*.service"));
  CHECK_FALSE(fs::exists(root / "usr/bin/ebbkeep"));
  CHECK(fs::exists(settings));
  dpkg("--purge", "ebbkeep");
  CHECK_FALSE(fs::exists(settings));
  CHECK(fs::exists(archived));
}

/// What Tab offers after these words.
std::vector<std::string> completions(const std::vector<std::string>& words) {
  Launch launch{
      .command = {"bash", "-c",
                  R"(. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ebbkeep "$1"; echo "${COMPREPLY[*]}")",
                  source_folder() / "systemd/completion.bash", binary()}};
  launch.command.insert(launch.command.end(), words.begin(), words.end());
  std::istringstream offered{must_run(launch).out};
  return {std::istream_iterator<std::string>{offered}, {}};
}

TEST_CASE("service: completion offers every command and option, and the man page has them all") {
  CHECK(join(completions({"-c", "file", "p"})) == "purge, pause");
  CHECK(join(completions({"ensure", "--d"})) == "--detailed-exitcode, --dry-run");
  CHECK(completions({"purge", "--table", ""}).empty());

  const Outcome page = must_run({.command = {"man", "--warnings", "--local-file", source_folder() / "docs/ebbkeep.1"},
                                 .environment = {"MANWIDTH=200"}});
  CHECK(page.err.empty());
  const std::string reference = read_file(source_folder() / "docs/reference/commands.md");
  const std::vector<std::string> commands = completions({""});
  CHECK(commands.size() >= 19);
  for (const std::string& command : commands) {
    CHECK_MESSAGE(holds(page.out, "\n       " + command), command);
    CHECK_MESSAGE(holds(reference, "| `" + command), command);
    for (const std::string& option : completions({command, "--"})) {
      CHECK_MESSAGE(holds(page.out, option), option);
      CHECK_MESSAGE(holds(reference, option), option);
    }
  }
}

}  // namespace
}  // namespace ebbkeep::test
