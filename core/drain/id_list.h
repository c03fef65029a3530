#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ebbkeep {

/// What is left to read of an IdList, which must neither change nor end meanwhile. Cheap to copy.
class IdRange {
 public:
  /// Removes the first `count` ids, or as many as there are, and returns them.
  std::vector<std::int64_t> take(std::size_t count);
  /// No more than `count` of them, in order, each as likely as any other.
  [[nodiscard]] std::vector<std::int64_t> sample(std::size_t count) const;

  [[nodiscard]] std::int64_t front() const { return IdRange(*this).next(); }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

 private:
  friend class IdList;
  IdRange(const std::uint8_t* gaps, std::size_t size) : gaps_(gaps), size_(size) {}

  std::int64_t next();

  const std::uint8_t* gaps_;
  std::size_t size_;
  std::uint64_t previous_ = 0;  ///< Unsigned, so that gaps wrap around.
};

/// Ascending ids, held as the gaps between them: about a byte each where they are close together.
class IdList {
 public:
  /// `id` is not below the last one.
  void push_back(std::int64_t id);

  [[nodiscard]] IdRange all() const { return {gaps_.data(), size_}; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t bytes() const { return gaps_.capacity(); }

 private:
  std::vector<std::uint8_t> gaps_;  ///< Seven bits to a byte, the eighth set on all but a gap's last.
  std::uint64_t last_ = 0;
  std::size_t size_ = 0;
};

}  // namespace ebbkeep
