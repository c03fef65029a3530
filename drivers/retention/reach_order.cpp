#include "drivers/retention/reach_order.h"

#include <algorithm>

namespace ebbkeep::retention {
namespace {

using Link = References::Link;

Reach merge_archived(const Reach& reach) {
  Reach merged;
  for (Reached step : reach) {
    const auto earlier = std::ranges::find_if(merged, [&](const Reached& other) {
      return step.link->archive && other.link->archive && other.link->child == step.link->child;
    });
    if (earlier != merged.end()) {
      step.where = earlier->where + " OR " + step.where;
      step.index.clear();
      step.rows += earlier->rows;
      merged.erase(earlier);
    }
    merged.push_back(std::move(step));
  }
  for (Reached& step : merged) {
    if (step.link->archive) step.where = "(" + step.where + ")";
  }
  return merged;
}

/// Otherwise the second step's rows would take the first's with them, or be held back by them.
bool must_precede(const References& references, const Link& first, const Link& second) {
  if (!second.listed) return false;
  if (first.unlinked) return leads(references.links, second.child, first.parent);
  return first.listed && first.child != second.child && leads(references.links, second.child, first.child);
}

/// Otherwise the second step could clear a column of the first's rows.
bool should_precede(const References& references, const Link& first, const Link& second) {
  if (!first.listed) return false;
  if (first.child == second.child) return first.archive && second.unlinked;
  return second.listed && std::ranges::any_of(references.links, [&](const Link& link) {
           return link.child == first.child && leads(references.links, second.child, link.parent);
         });
}

}  // namespace

Reach archives_first(const References& references, const Reach& reach) {
  if (std::ranges::none_of(references.links, [](const Link& link) { return link.archive.has_value(); })) return reach;
  Reach left = merge_archived(reach);
  const auto waits = [&](const Reached& step, auto precedes) {
    return std::ranges::any_of(left,
                               [&](const Reached& other) { return precedes(references, *other.link, *step.link); });
  };
  const auto rank = [&](const Reached& step) {
    return waits(step, must_precede) ? 2 : waits(step, should_precede) ? 1 : 0;
  };
  Reach ordered;
  while (!left.empty()) {
    auto next = left.begin();
    for (auto step = next; step != left.end() && rank(*next) > 0; ++step) {
      if (rank(*step) < rank(*next)) next = step;
    }
    ordered.push_back(std::move(*next));
    left.erase(next);
  }
  return ordered;
}

}  // namespace ebbkeep::retention
