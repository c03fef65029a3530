#pragma once

#include <cstddef>
#include <functional>

namespace ebbkeep {

/// Tries the items from `first` up to, but not including, `last`. False means that it did nothing, because one is bad.
using Attempt = std::function<bool(std::size_t first, std::size_t last)>;

/// Gets `count` items through `attempt` in order, at most `largest` at a time, in few attempts and little wasted work.
/// An item is given up only when it has failed alone. `proceed` is asked before every attempt. Returns how many items
/// went through or were given up.
std::size_t bisect_failures(std::size_t count, std::size_t largest, const Attempt& attempt,
                            const std::function<bool()>& proceed);

}  // namespace ebbkeep
