#pragma once

#include <string>
#include <vector>

#include "core/plan/plan.h"

// The statements that shape a hypertable and its jobs.
namespace ebbkeep {

/// The statements that make a table a hypertable as `table` declares.
std::vector<std::string> hypertable_sql(const Table& table, const QualifiedName& target, bool migrate_data);

/// The statement that enables compression with a layout, or changes the layout.
std::string layout_sql(const QualifiedName& table, const Layout& layout);

std::string chunk_interval_sql(const Table& table);

/// The statement that gives an integer-time hypertable a clock; nothing when it needs none.
std::vector<std::string> clock_sql(const Table& table);

/// The statement for a compression policy or retention step that changes a job. A job is altered in place.
std::string job_sql(const Server& server, const Table& table, const Step& step);

/// Changes a job in place. `arguments` are `alter_job`'s, and may read the job's `config`.
std::string alter_job_sql(const Server& server, std::int64_t job, std::string_view arguments);

}  // namespace ebbkeep
