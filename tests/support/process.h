#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace ebbkeep::test {

/// Whether a sanitizer is built in. It multiplies the memory that a program maps and uses.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

/// A finished program.
struct Outcome {
  int status = 0;  ///< The exit status, or 128 plus the signal.
  std::string out;
  std::string err;
  double seconds = 0;
  std::int64_t peak_kilobytes = 0;

  /// Whether either stream holds the text.
  [[nodiscard]] bool says(const std::string& text) const;
  /// The value at a JSON Pointer into `out`: a string bare, anything else as JSON, and `<missing>` when there is none.
  [[nodiscard]] std::string at(const std::string& pointer) const;
  [[nodiscard]] std::int64_t number(const std::string& pointer) const;
  /// The length of an array there.
  [[nodiscard]] std::size_t size(const std::string& pointer) const;
};

struct Launch {
  std::vector<std::string> command;  ///< Found on PATH; no shell.
  std::string input;
  std::vector<std::string> environment;  ///< `NAME=value`, added to ours.
};

/// A running program, killed on destruction, or when this one ends in any other way.
class Process {
 public:
  explicit Process(const Launch& launch);
  Process(Process&& other) noexcept;
  Process& operator=(Process&& other) noexcept;
  ~Process();

  [[nodiscard]] int pid() const;
  [[nodiscard]] bool running();
  /// Both streams so far.
  [[nodiscard]] std::string output() const;
  void signal(int number);
  Outcome wait();
  /// Sends the signal and waits.
  Outcome end(int signal_number);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Outcome run_program(const Launch& launch);
/// Runs a program, and throws with its output unless it exits 0.
Outcome must_run(const Launch& launch);

/// The ebbkeep binary under test: $EBBKEEP_BINARY, else the one beside this program.
std::filesystem::path binary();
/// The checkout.
std::filesystem::path source_folder();

std::string read_file(const std::filesystem::path& path);

/// Polls until the condition holds. False when it never did.
bool eventually(const std::function<bool()>& condition, std::chrono::seconds patience = std::chrono::seconds{60});

/// A command that runs as `nobody` when we are root, which servers refuse to be; and a way to give it a file or folder.
std::vector<std::string> unprivileged(std::vector<std::string> command);
void hand_over(const std::filesystem::path& path);

/// A name for a temporary folder, on disk or in memory. Whatever is left there goes when this program ends.
std::filesystem::path scratch_path(bool in_memory);

/// A temporary folder, removed on destruction.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Writes a file, creating its folders, and returns its path.
  std::filesystem::path write(const std::string& name, const std::string& text) const;

 private:
  std::filesystem::path path_;
};

}  // namespace ebbkeep::test
