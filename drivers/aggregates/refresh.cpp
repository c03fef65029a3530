#include <algorithm>
#include <set>

#include <cctz/time_zone.h>
#include <fmt/core.h>

#include "core/plan/mechanism.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/aggregates/aggregate_state.h"
#include "drivers/aggregates/aggregates.h"
#include "drivers/aggregates/plan_entry.h"
#include "drivers/aggregates/refresher.h"
#include "drivers/db/throttle.h"
#include "drivers/history/run_log.h"

namespace ebbkeep {
namespace {

using namespace std::chrono_literals;

/// How long the daemon keeps a worker on one aggregate, give or take a step.
constexpr auto longest_share = 2s;
constexpr Duration longest_back_off = 1min;

void refresh_whole(Session& session, Aggregate& view, RefreshReport& report, bool asked) {
  bool refreshed = false;
  with_locks(session, {view.relation.name}, asked, [&] {
    const Instant now = reload(session, {&view});
    if (!asked && !schedule_due(view, now)) return;
    session.db.run(fmt::format("REFRESH MATERIALIZED VIEW {}{}", view.populated && view.has_key ? "CONCURRENTLY " : "",
                               session.db.quote(view.relation.name)));
    view.record = {.last_refresh = now};
    save_progress(session, view, {});
    refreshed = true;
  });
  report.refreshed = refreshed;
  report.steps = refreshed ? 1 : 0;
}

void attempt(Session& session, const Aggregate& aggregate, Instant now, bool asked, RefreshReport& report,
             const std::function<void()>& work) {
  RunLog log("refresh", aggregate.declared.name);
  const bool lasting = failed(report, work);
  report.idle = report.steps == 0 && !report.error && !report.uncounted_before;
  if (report.idle && !report.refreshed) return;
  failed(report, [&] {
    if (lasting)
      postpone(session, aggregate, now + std::min(nominal(policy_in_force(aggregate).schedule), longest_back_off));
    // The daemon's routine refreshes stay out of the history.
    if (report.steps > 0 && (asked || report.behind_window)) {
      log.finish(session, !report.error, to_string(report), {.written_rows = report.rows.value_or(0)});
    } else {
      log.finish(session, !report.error, to_string(report));
    }
  });
}

void refresh_share(Session& session, Inventory& observed, Aggregate& aggregate, RefreshReport& report) {
  if (aggregate.form() == Form::materialized_view) return refresh_whole(session, aggregate, report, false);
  const Refresher::Deadline deadline = std::chrono::steady_clock::now() + longest_share;
  refresh_lower_levels(session, observed, aggregate, {}, deadline);
  Refresher refresher(session, observed.server, aggregate, report, deadline);
  refresher.refresh(true);
  if (aggregate.record && aggregate.record->invalidated) {
    refresher.extend();
    refresher.refresh_invalidated();
  }
  if (recheck_due(aggregate, observed.now)) refresher.recheck();
}

/// A native retention job asks nobody, so the buckets that it reaches before this runs again get their last refresh
/// now.
void finalise_ahead_of_job(Session& session, Inventory& observed, Aggregate& aggregate, Duration least_lead,
                           RefreshReport& report) {
  if (!due_ahead_of_job(aggregate, observed.now)) return;
  const Interval retention = native_retention(aggregate.source.relation, aggregate.source.declared_time.unit).value();
  const Duration period = std::min<Duration>(nominal(policy_in_force(aggregate).schedule), 1h);
  const Duration lead = std::min(std::max<Duration>(least_lead, 2 * period + 5min), nominal(retention) / 4);
  finalise_before(session, observed, aggregate, observed.now + lead - retention, report);
  Refresher refresher(session, observed.server, aggregate, report);
  refresher.check_final_buckets(false);
  refresher.schedule_ahead_of_job(observed.now + std::min(period, lead / 2));
}

void refresh_span(Refresher& refresher, const Aggregate& aggregate, Span span, ManualRefresh& result) {
  refresher.detect_lost_rows();
  refresher.extend();
  const Span allowed = refresher.recompute(span);
  if (allowed.from > span.from) {
    const std::string fact = fmt::format("buckets before {} stay as they are, because rows of {} have expired",
                                         format_instant(allowed.from), aggregate.source.name);
    if (allowed.from >= span.to) {
      // Not thrown, which would mark the aggregate as failing when only the request is at fault.
      result.report.error = "nothing in that span was refreshed: " + fact;
      return;
    }
    result.notes.push_back(fact);
  }
  if (allowed.to < span.to) {
    result.notes.push_back(fmt::format("buckets from {} on are not over yet", format_instant(allowed.to)));
  }
}

void refresh_asked(Session& session, Inventory& observed, Aggregate& aggregate, const RefreshRequest& request,
                   const OnProgress& progress, ManualRefresh& result) {
  if (aggregate.form() == Form::materialized_view) {
    if (request.span) result.notes.emplace_back("a materialized view is always recomputed whole");
    return refresh_whole(session, aggregate, result.report, true);
  }
  const Aggregate* const below = observed.aggregate_of(aggregate.source);
  if (below != nullptr && !below->is_declared) refresh_lower_levels(session, observed, aggregate, {}, {});
  Refresher refresher(session, observed.server, aggregate, result.report);
  Throttle throttle(session);
  refresher.between_steps([&] { throttle.wait(progress); });
  if (request.span) return refresh_span(refresher, aggregate, *request.span, result);
  if (request.all) refresher.recompute_all();
  refresher.refresh();
  if (aggregate.record.value().invalidated) refresher.refresh_invalidated();
  // Whoever runs the command in place of the daemon may do so only daily.
  finalise_ahead_of_job(session, observed, aggregate, 25h, result.report);
}

std::set<const Aggregate*> with_those_below(Inventory& observed, const std::string& name) {
  std::set<const Aggregate*> chain;
  const Aggregate* link = &observed.declared(name);
  while (link != nullptr && chain.insert(link).second) link = observed.aggregate_of(link->source);
  return chain;
}

Inventory inventory_for(Session& session, const Server& server, const RefreshRequest& request) {
  return inventory(session, server, request.only ? std::optional(session.locate(*request.only)) : std::nullopt);
}

std::vector<ManualRefresh> refresh_each(Session& session, Inventory& observed, const RefreshRequest& request,
                                        const OnProgress& progress) {
  const std::set<const Aggregate*> chosen =
      request.only ? with_those_below(observed, *request.only) : std::set<const Aggregate*>{};
  std::vector<ManualRefresh> results;
  for (Aggregate& aggregate : observed.aggregates) {
    if (!aggregate.is_declared || (request.only && !chosen.contains(&aggregate))) continue;
    ManualRefresh& result =
        results.emplace_back(ManualRefresh{aggregate.declared.name, std::string(aggregate.form_name())});
    if (!aggregate.incremental() && aggregate.form() != Form::materialized_view) continue;
    if (progress) progress(result.name + ": refreshing", 0, 0);
    attempt(session, aggregate, observed.now, true, result.report,
            [&] { refresh_asked(session, observed, aggregate, request, progress, result); });
  }
  return results;
}

}  // namespace

std::vector<AggregateStatus> aggregate_status(Session& session, const Catalog& catalog) {
  std::vector<AggregateStatus> statuses;
  if (session.config.aggregates.empty()) return statuses;
  const Inventory observed = inventory(session, catalog.server);
  for (const Aggregate& aggregate : observed.aggregates) {
    if (!aggregate.is_declared) continue;
    AggregateStatus status{.name = aggregate.declared.name,
                           .form = std::string(aggregate.form_name()),
                           .due = refresh_is_due(aggregate, observed.now) || due_ahead_of_job(aggregate, observed.now),
                           .schedule = nominal(policy_in_force(aggregate).schedule),
                           .job = aggregate.job()};
    const bool stored = aggregate.incremental() || aggregate.form() == Form::materialized_view;
    if (aggregate.form() == Form::view) status.last_refresh = observed.now;
    if (aggregate.record) status.uncounted_writes = aggregate.record->uncounted_writes;
    if (stored && aggregate.record) status.last_refresh = aggregate.record->last_refresh;
    if (status.job) status.last_refresh = std::max(status.last_refresh, status.job->last_success);
    // One that was only just made has had no turn yet.
    const Instant since =
        status.last_refresh.value_or(aggregate.record ? aggregate.record->entry.applied_at : Instant{});
    status.stale = stored && (!aggregate.populated || observed.now - since > 2 * status.schedule + 1min);
    statuses.push_back(std::move(status));
  }
  return statuses;
}

RefreshReport refresh_due(Session& session, const Catalog& catalog, const AggregateDeclaration& declared) {
  RefreshReport report;
  Inventory observed;
  failed(report, [&] { observed = inventory(session, catalog.server, session.locate(declared.name)); });
  if (report.error) return report;
  Aggregate& aggregate = observed.declared(declared.name);
  attempt(session, aggregate, observed.now, false, report, [&] {
    if (refresh_is_due(aggregate, observed.now)) refresh_share(session, observed, aggregate, report);
    // A paused refresh job does not excuse this, since the retention job goes on.
    if (!report.more) finalise_ahead_of_job(session, observed, aggregate, {}, report);
  });
  return report;
}

std::vector<ManualRefresh> refresh_now(Session& session, const Server& server, const RefreshRequest& request,
                                       const OnProgress& progress) {
  Inventory observed = inventory_for(session, server, request);
  return refresh_each(session, observed, request, progress);
}

std::optional<std::vector<ManualRefresh>> refresh_if_settled(Session& session, const Server& server,
                                                             const RefreshRequest& request,
                                                             const OnProgress& progress) {
  Inventory observed = inventory_for(session, server, request);
  const auto settled = [](const PlanEntry& entry) {
    return entry.planned.plan.state() == State::ok && !entry.unknown_loss;
  };
  const auto under_job = [](const Aggregate& aggregate) {
    const std::optional<Hypertable>& live = aggregate.source.relation.hypertable;
    return aggregate.source.retention && live && live->retention_job && !live->retention_job->paused &&
           aggregate.maintained();
  };
  if (std::ranges::any_of(observed.aggregates, under_job)) return std::nullopt;
  if (!std::ranges::all_of(plan_entries(session, server, observed, {}), settled)) return std::nullopt;
  return refresh_each(session, observed, request, progress);
}

std::optional<Instant> parse_time(const std::string& text) {
  // A format's space stands for any white space, or none.
  for (const char* format :
       {"%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%E*S", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%E*S"}) {
    for (const char* zone : {"", " %Ez", " UTC"}) {
      Instant time;
      if (cctz::parse(std::string(format) + zone, text, cctz::utc_time_zone(), &time)) {
        return std::clamp(time, all_time.from, all_time.to);
      }
    }
  }
  return std::nullopt;
}

std::string describe_uncounted(Instant before) {
  return fmt::format("late rows before {} are stored but not counted, as retention has made their buckets final",
                     format_instant(before));
}

std::string to_string(const RefreshReport& report) {
  std::string done = report.steps == 0 ? "no bucket to refresh" : "refreshed";
  if (report.span) done += fmt::format(" {} to {}", format_instant(report.span->from), format_instant(report.span->to));
  if (report.rows) done += ", " + counted(*report.rows, "row");
  if (report.steps > 1) done += " in " + counted(report.steps, "step");
  if (report.uncounted_before) done += "; " + describe_uncounted(*report.uncounted_before);
  if (report.error) return report.steps == 0 ? "failed: " + *report.error : done + ", then failed: " + *report.error;
  return report.more ? done + ", with more to do" : done;
}

}  // namespace ebbkeep
