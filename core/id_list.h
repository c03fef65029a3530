#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ebbkeep {

/// Ascending ids, held as the gaps between them: about a byte each where they are close together.
class IdList {
 public:
  /// `id` is not below the last one.
  void push_back(std::int64_t id);
  /// Removes the first `count` ids, or as many as there are, and returns them.
  std::vector<std::int64_t> take(std::size_t count);
  /// No more than `count` of them, in order, each as likely as any other.
  [[nodiscard]] std::vector<std::int64_t> sample(std::size_t count) const;

  [[nodiscard]] std::int64_t front() const;
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::size_t bytes() const { return gaps_.capacity(); }

 private:
  struct Cursor {
    std::size_t byte = 0;
    std::uint64_t id = 0;  ///< The one before it. Unsigned, so that gaps wrap around.
  };

  std::int64_t next(Cursor& cursor) const;

  std::vector<std::uint8_t> gaps_;  ///< Seven bits to a byte, the eighth set on all but a gap's last.
  Cursor first_;
  std::uint64_t last_ = 0;
  std::size_t size_ = 0;
};

}  // namespace ebbkeep
