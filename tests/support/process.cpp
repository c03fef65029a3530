#include "tests/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <optional>
#include <thread>

#include "core/text/text.h"
#include "tests/support/descriptor.h"

namespace ebbkeep::test {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr uid_t nobody = 65534;

std::vector<char*> pointers(std::vector<std::string>& words) {
  std::vector<char*> result(words.size() + 1);
  std::transform(words.begin(), words.end(), result.begin(), [](std::string& word) { return word.data(); });
  return result;
}

std::vector<std::string> environment_with(const std::vector<std::string>& added) {
  std::vector<std::string> result = added;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string ours = *entry;
    const std::string name = ours.substr(0, ours.find('=') + 1);
    if (std::none_of(added.begin(), added.end(), [&](const std::string& other) { return other.starts_with(name); })) {
      result.push_back(ours);
    }
  }
  return result;
}

/// Starts a program in a process group (0: a new one), with default signal handling and only the three streams open.
pid_t spawn(Launch launch, const std::array<int, 3>& streams, pid_t group) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int target = 0;
  for (const int stream : streams) posix_spawn_file_actions_adddup2(&actions, stream, target++);
  posix_spawn_file_actions_addclosefrom_np(&actions, target);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setpgroup(&attributes, group);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);

  std::vector<std::string> environment = environment_with(launch.environment);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, launch.command.at(0).c_str(), &actions, &attributes,
                                 pointers(launch.command).data(), pointers(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + launch.command[0]);
  return pid;
}

fs::path make_root(const fs::path& parent) {
  std::string name = parent / "ebbkeep-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) checked(-1, "mkdtemp");
  fs::permissions(name, fs::perms::others_exec, fs::perm_options::add);
  return name;
}

/// A shell that leads the process group of all our children. It waits for a pipe that only we hold to close, which
/// happens even on SIGKILL, and then ends them and removes the temporary folders.
struct Janitor {
  fs::path disk = make_root(fs::temp_directory_path());
  // Containers often have a tiny /dev/shm.
  fs::path memory = fs::space("/dev/shm").available > (4ULL << 30U) ? make_root("/dev/shm") : disk;
  pid_t group = 0;

  Janitor() {
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
    const Descriptor reading{ends[0]};
    const Descriptor null{open("/dev/null", O_WRONLY | O_CLOEXEC)};
    const char* script = R"(trap '' INT HUP; read _; kill -INT 0; sleep 1; rm -rf "$@"; kill -KILL 0)";
    group = spawn({.command = {"sh", "-c", script, "janitor", disk, memory}}, {reading, null, null}, 0);
  }
};

const Janitor& janitor() {
  static const Janitor instance;
  return instance;
}

/// A stream is a file in memory, so that neither side ever blocks on it.
int make_stream() {
  return memfd_create("stream", MFD_CLOEXEC);
}

std::string read_all(int stream) {
  std::string text;
  std::array<char, 65536> block;
  while (const auto got = checked(pread(stream, block.data(), block.size(), static_cast<off_t>(text.size())), "read")) {
    text.append(block.data(), static_cast<std::size_t>(got));
  }
  return text;
}

}  // namespace

struct Process::State {
  Descriptor out{make_stream()};
  Descriptor err{make_stream()};
  pid_t pid = 0;
  Clock::time_point started;
  std::int64_t peak_kilobytes = 0;
  std::optional<int> status;
  double seconds = 0;

  ~State() {
    if (pid == 0 || status) return;
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }

  /// Sampled, because the figure that wait4 gives is never below the peak of the parent.
  void sample_memory() {
    std::ifstream file{"/proc/" + std::to_string(pid) + "/status"};
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with("VmHWM:")) peak_kilobytes = std::stoll(line.substr(6));
    }
  }

  bool finished() {
    if (status) return true;
    sample_memory();
    int raw = 0;
    if (checked(waitpid(pid, &raw, WNOHANG), "waitpid") == 0) return false;
    status = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
    seconds = std::chrono::duration<double>(Clock::now() - started).count();
    return true;
  }
};

Process::Process(const Launch& launch) : state_(std::make_unique<State>()) {
  const Descriptor input{make_stream()};
  checked(pwrite(input, launch.input.data(), launch.input.size(), 0), "write");
  fcntl(state_->out, F_SETFL, O_APPEND);
  fcntl(state_->err, F_SETFL, O_APPEND);
  const pid_t group = janitor().group;
  state_->started = Clock::now();
  state_->pid =
      spawn({.command = launch.command, .environment = launch.environment}, {input, state_->out, state_->err}, group);
}

Process::Process(Process&& other) noexcept = default;
Process& Process::operator=(Process&& other) noexcept = default;
Process::~Process() = default;

int Process::pid() const {
  return state_->pid;
}

bool Process::running() {
  return !state_->finished();
}

std::string Process::output() const {
  return read_all(state_->out) + read_all(state_->err);
}

void Process::signal(int number) {
  if (running()) kill(state_->pid, number);
}

Outcome Process::wait() {
  if (running()) {
    const Descriptor handle{static_cast<int>(syscall(SYS_pidfd_open, state_->pid, 0))};
    pollfd exit{.fd = handle, .events = POLLIN};
    while (running()) poll(&exit, 1, 5);
  }
  return {.status = state_->status.value_or(0),
          .out = read_all(state_->out),
          .err = read_all(state_->err),
          .seconds = state_->seconds,
          .peak_kilobytes = state_->peak_kilobytes};
}

Outcome Process::end(int signal_number) {
  signal(signal_number);
  return wait();
}

Outcome run_program(const Launch& launch) {
  return Process{launch}.wait();
}

Outcome must_run(const Launch& launch) {
  Outcome outcome = run_program(launch);
  if (outcome.status != 0) {
    throw std::runtime_error(join(launch.command, " ") + " exited " + std::to_string(outcome.status) + ":\n" +
                             outcome.out + outcome.err);
  }
  return outcome;
}

std::string read_file(const fs::path& path) {
  return read_all(Descriptor{open(path.c_str(), O_RDONLY | O_CLOEXEC)});
}

bool eventually(const std::function<bool()>& condition, std::chrono::seconds patience) {
  const auto deadline = Clock::now() + patience;
  for (int pause = 5; !condition(); pause = std::min(pause + 5, 100)) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds{pause});
  }
  return true;
}

std::vector<std::string> unprivileged(std::vector<std::string> command) {
  if (geteuid() != 0) return command;
  const std::string id = std::to_string(nobody);
  command.insert(command.begin(), {"setpriv", "--reuid", id, "--regid", id, "--clear-groups", "env", "--chdir=/"});
  return command;
}

void hand_over(const fs::path& path) {
  if (geteuid() == 0) checked(chown(path.c_str(), nobody, nobody), "chown");
}

fs::path scratch_path(bool in_memory) {
  static std::atomic<int> count;
  return (in_memory ? janitor().memory : janitor().disk) / std::to_string(++count);
}

Folder::Folder() : path_(scratch_path(false)) {
  fs::create_directory(path_);
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path Folder::write(const std::string& name, const std::string& text) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  if (!(std::ofstream{file, std::ios::binary} << text << std::flush)) checked(-1, file.c_str());
  return file;
}

}  // namespace ebbkeep::test
