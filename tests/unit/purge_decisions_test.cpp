#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <algorithm>

#include "core/model/expiry.h"
#include "core/purge/clock_watch.h"
#include "core/purge/next_action.h"
#include "core/purge/predicate.h"

using namespace ebbkeep;
using namespace std::chrono_literals;

namespace {

ScanState state_of(unsigned bits) {
  const auto bit = [&](unsigned place) { return (bits >> place & 1U) != 0; };
  return {bit(0), bit(1), bit(2), bit(3), bit(4), bit(5), bit(6)};
}

const Instant noon = std::chrono::sys_days{2026y / 3 / 1} + 12h;

/// The database's clock is `ahead` of the host's, `elapsed` after noon.
ClockReading reading(Duration elapsed, Duration ahead, Duration host_ahead = {}) {
  return {noon + elapsed + ahead, noon + elapsed + host_ahead, std::chrono::steady_clock::time_point{} + elapsed};
}

std::optional<Interval> any_period() {
  return *rc::gen::element<std::optional<Interval>>(std::nullopt, Interval{.days = 7}, Interval{.days = 30},
                                                    Interval{.months = 1}, Interval{.days = 90});
}

Expiry any_policy() {
  Expiry policy{.time = {"at"}, .retention = any_period()};
  std::vector<RetentionRule> rules;
  for (int count = *rc::gen::inRange(0, 4); count > 0; --count)
    rules.push_back({*rc::gen::element<std::string>("0", "1", "2"), any_period()});
  policy.set_rules(rules);
  return policy;
}

/// The cutoff for a row that matches the rules whose `where` is the number of a bit that is set.
Instant cutoff_of(const Expiry& policy, unsigned matches, Instant now) {
  std::vector<std::optional<Interval>> periods;
  for (const auto& [where, retention] : policy.rules) {
    if ((matches >> std::stoul(where) & 1U) != 0) periods.push_back(retention);
  }
  if (periods.empty()) periods.push_back(policy.written_retention());
  periods.push_back(policy.retention);
  Instant cutoff = now;
  for (const auto& period : periods) cutoff = std::min(cutoff, period ? now - *period : Instant::min());
  return cutoff;
}

}  // namespace

TEST_CASE("purge transitions: nothing is removed without leave, and no scan ends with work left") {
  for (unsigned bits = 0; bits < 128; ++bits) {
    INFO(bits);
    const ScanState state = state_of(bits);
    const ScanAction action = next_action(state);
    if (action == ScanAction::delete_in_bulk || action == ScanAction::delete_leftover ||
        action == ScanAction::retry_skipped)
      CHECK(state.may_remove);
    if (action == ScanAction::delete_in_bulk)
      CHECK((state.bulk_will_do && state.has_walk && !state.leftovers && !state.walked));
    if (action == ScanAction::look) CHECK((state.has_walk && !state.walked));
    if (action == ScanAction::stop) CHECK(!state.may_remove);
    CHECK((action == ScanAction::finish) == (state.walked && !state.leftovers && !state.second_chances));
  }
}

TEST_CASE("purge transitions: leftovers come first, and skipped rows last") {
  CHECK(next_action({}) == ScanAction::choose_walk);
  CHECK(next_action({.has_walk = true, .bulk_will_do = true}) == ScanAction::look);
  CHECK(next_action({.has_walk = true, .leftovers = true, .bulk_will_do = true, .may_remove = true}) ==
        ScanAction::delete_leftover);
  CHECK(next_action({.leftovers = true, .too_large = true, .may_remove = true}) == ScanAction::divide_leftover);
  CHECK(next_action({.has_walk = true, .second_chances = true, .may_remove = true}) == ScanAction::look);
  CHECK(next_action({.walked = true, .second_chances = true, .may_remove = true}) == ScanAction::retry_skipped);

  CHECK(after_look({}, WindowKind::end) == WindowAction::end_walk);
  CHECK(after_look({}, WindowKind::empty) == WindowAction::pass);
  CHECK(after_look({}, WindowKind::expired) == WindowAction::ask_to_remove);
  CHECK(after_look({.may_remove = true}, WindowKind::expired) == WindowAction::add_leftover);
  CHECK(after_look({.may_remove = true}, WindowKind::unaddressable) == WindowAction::walk_by_time);
}

TEST_CASE("clock: a jump is held until it ends or is accepted, even when the host's clock jumps too") {
  ClockWatch watch(true);
  StoredClock stored{.believed_at = noon - 1h};
  CHECK(!watch.judge(reading(0s, 5min), stored).ahead);
  CHECK(!watch.judge(reading(10h, 50min), stored).ahead);
  CHECK(watch.judge(reading(11h, 8760h, 8760h), stored).ahead == 8760h);
  CHECK(!watch.judge(reading(12h, 0s), stored).ahead);

  // An acceptance from before a jump does not cover it.
  stored.accepted_at = noon + 12h;
  CHECK(watch.judge(reading(13h, 48h), stored).ahead);
  stored.accepted_at = noon + 13h + 48h;
  CHECK(!watch.judge(reading(13h + 5s, 48h), stored).ahead);
  CHECK(watch.judge(reading(14h, 96h), stored).ahead);
}

TEST_CASE("clock: a new process goes by the host's clock, and a daemon also by the last time that one ran") {
  CHECK(ClockWatch().judge(reading(0s, 2h), {}).ahead);
  CHECK(!ClockWatch().judge(reading(0s, 2h), {.accepted_lead = 2h}).ahead);
  CHECK(!ClockWatch().judge(reading(0s, -100h), {}).ahead);

  StoredClock stored{.believed_at = noon - 200h};
  CHECK(!ClockWatch().judge(reading(0s, 0s), stored).gap);
  ClockWatch daemon(true);
  CHECK(daemon.judge(reading(0s, 0s), stored).gap == 200h);
  CHECK(daemon.judge(reading(30h, 0s), stored).gap);
  stored.accepted_at = noon + 30h;
  CHECK(!daemon.judge(reading(31h, 0s), stored).gap);
}

TEST_CASE("predicates: only SQL that plainly reads its own row is taken to") {
  const Relation table{.columns = {{"hold"}, {"Level"}}};
  for (const char* sql : {"hold", "t.hold OR lower(\"Level\") IN ('select', 'it''s f(x)') -- select\n",
                          "at > now() - interval '1 year'"}) {
    CHECK_MESSAGE(predicate_reach(sql, table) == PredicateReach::own_row, sql);
  }
  for (const char* sql : {"EXISTS (SELECT 1 FROM h WHERE h.id = t.id)", "id IN (TABLE h)", "t.is_held"}) {
    CHECK_MESSAGE(predicate_reach(sql, table) >= PredicateReach::other_rows, sql);
  }
  for (const char* sql : {"held(id)", "app.lower(x)", "\"lower\" (x)", "a = 'x\\' OR f(1) -- '", "a = $$'$$ OR f(1)",
                          "/* ' */ f(1)", "1 --f(1)", "a # '\n OR f(1)"}) {
    CHECK_MESSAGE(predicate_reach(sql, table) == PredicateReach::anything, sql);
  }
}

TEST_CASE("rules: a change that is classed as safe expires no row that the previous declaration kept") {
  CHECK(rc::check([] {
    for (int attempt = 0; attempt < 30; ++attempt) {
      const Expiry previous = any_policy();
      const Expiry next = any_policy();
      if (expires_sooner(next, previous)) continue;
      const Instant now = noon + std::chrono::days{*rc::gen::inRange(0, 1461)};
      for (unsigned matches = 0; matches < 8; ++matches)
        RC_ASSERT(cutoff_of(next, matches, now) <= cutoff_of(previous, matches, now));
    }
  }));
}

TEST_CASE("rules: adding or lengthening one that keeps longer is safe, and adding a dependent is not") {
  const auto policy = [](std::vector<RetentionRule> rules) {
    Expiry expiry{.time = {"at"}, .retention = Interval{.days = 30}};
    expiry.set_rules(std::move(rules));
    return expiry;
  };
  const RetentionRule debug{"debug", Interval{.days = 7}};
  CHECK(!expires_sooner(policy({{"audit", std::nullopt}}), policy({})));
  CHECK(!expires_sooner(policy({{"debug", Interval{.days = 9}}}), policy({debug})));
  CHECK(!expires_sooner(policy({}), policy({debug})));
  CHECK(expires_sooner(policy({debug}), policy({})));
  CHECK(expires_sooner(policy({}), policy({{"audit", std::nullopt}})));

  Expiry with_dependent = policy({});
  with_dependent.delete_with = {{.table = "steps"}};
  CHECK(expires_sooner(with_dependent, policy({})));
  CHECK(!expires_sooner(policy({}), with_dependent));
  with_dependent.delete_with[0].archive_to = "cold";
  CHECK(expires_sooner(policy({}), with_dependent));
}
