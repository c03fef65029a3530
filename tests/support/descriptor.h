#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace ebbkeep::test {

/// A system call's result, unless it failed.
template <class T>
T checked(T result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(checked(number, "open a descriptor")) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  operator int() const { return number_; }

 private:
  int number_;
};

}  // namespace ebbkeep::test
