#include <algorithm>

#include <fmt/core.h>

#include "core/model/layout.h"
#include "drivers/compression/compression.h"
#include "drivers/db/owner_rights.h"
#include "drivers/db/throttle.h"
#include "drivers/timescale/ddl.h"

namespace ebbkeep {
namespace {

constexpr int lock_attempts = 6;
/// The first TimescaleDB with the view `chunk_compression_settings`.
constexpr int shows_chunk_layouts = 21401;

/// Those of the compressed chunks whose own layout is not the declared one.
std::vector<std::string> stale_among(Connection& db, const Table& table, const std::vector<std::string>& chunks) {
  std::vector<std::string> stale;
  for (const Row& row : db.rows("SELECT name, coalesce(segmentby, '') AS segmentby, coalesce(orderby, '') AS orderby "
                                "FROM json_array_elements_text($1) AS name "
                                "JOIN timescaledb_information.chunk_compression_settings ON chunk = to_regclass(name)",
                                {json_list(chunks)})) {
    const Layout live{parse_columns(row["segmentby"].text()), parse_order(row["orderby"].text())};
    if (!satisfies(live, table.declared.layout, table.relation.hypertable.value().time_column)) {
      stale.push_back(row["name"].text());
    }
  }
  std::ranges::sort(stale);
  return stale;
}

/// Decompressing and compressing in one transaction hides the rows from no snapshot, and merges a partial chunk.
/// Returns how many rows that moved.
std::int64_t rewrite(Connection& db, const Server& server, const Table& table, StaleChunk& chunk) {
  Transaction transaction(db);
  transaction.lock("recompress " + db.quote(table.relation.name));
  std::int64_t rows = 0;
  // Retention or another command may have come first.
  if (!stale_among(db, table, {chunk.name}).empty()) {
    db.run("SET LOCAL statement_timeout = 0");
    rows = db.value("SELECT count(*) FROM " + chunk.name).integer();
    const OwnerRights rights(db, server, table.relation, Access::write);
    rights.run("SELECT decompress_chunk($1::regclass, true)", {chunk.name});
    rights.run("SELECT compress_chunk($1::regclass)", {chunk.name});
    if (!stale_among(db, table, {chunk.name}).empty()) {
      throw DatabaseError(Fault::other, "", "the table's layout was changed meanwhile; run recompress again");
    }
  }
  transaction.commit();
  chunk.rewritten = true;
  return rows;
}

}  // namespace

std::vector<std::string> columns_of(const std::vector<Layout>& layouts) {
  std::vector<std::string> names;
  for (const Layout& layout : layouts) {
    if (layout.segmentby) names.insert(names.end(), layout.segmentby->begin(), layout.segmentby->end());
    for (const OrderColumn& column : layout.orderby.value_or(std::vector<OrderColumn>{})) names.push_back(column.name);
  }
  return names;
}

void require_compressible(const Server& server, const std::string& name, const Relation& relation,
                          const std::vector<Layout>& layouts) {
  if (server.timescale != Timescale::full) {
    throw std::runtime_error(fmt::format(
        "{}: compression needs TimescaleDB, and {}", name,
        server.timescale == Timescale::apache ? "its Apache edition has none" : "this database does not have it"));
  }
  if (!relation.exists()) throw std::runtime_error(name + ": there is no such table");
  for (const std::string& column : columns_of(layouts)) {
    if (relation.column(column) == nullptr) {
      throw std::runtime_error(fmt::format("{}: it has no column \"{}\"; correct the layout", name, column));
    }
  }
}

std::int64_t Recompression::headroom() const {
  std::int64_t most = 0;
  for (const StaleChunk& chunk : chunks) most = std::max(most, chunk.uncompressed_bytes + chunk.bytes);
  return most;
}

Recompression plan_recompression(Session& session, const Server& server, const Table& table) {
  const TableDeclaration& declared = table.declared;
  require_compressible(server, declared.name, table.relation, {declared.layout});
  if (declared.layout == Layout{}) {
    throw std::runtime_error(declared.name + ": it declares neither segmentby nor orderby; ebbkeep advise finds them");
  }
  if (table.relation.kind != RelationKind::hypertable) {
    throw std::runtime_error(declared.name + ": it is not a hypertable; run ebbkeep ensure first");
  }
  if (server.timescale_version < shows_chunk_layouts) {
    throw std::runtime_error(
        declared.name +
        ": TimescaleDB shows each chunk's layout only from 2.14.1; run ALTER EXTENSION timescaledb UPDATE");
  }
  const Hypertable& live = table.relation.hypertable.value();
  Recompression plan{.layout = adopted_layout(live.layout, declared.layout, live.time_column),
                     .changes_layout = !live.layout || !satisfies(*live.layout, declared.layout, live.time_column)};

  std::vector<Row> chunks;
  std::vector<std::string> stale;
  with_retry(session, [&] {
    const Transaction transaction(session.db);
    chunks =
        session.db.rows(sql_file("compression/chunks.sql"), {table.relation.name.schema, table.relation.name.name});
    std::vector<std::string> compressed;
    for (const Row& chunk : chunks) {
      if (chunk["is_compressed"].flag()) compressed.push_back(chunk["name"].text());
    }
    stale = stale_among(session.db, table, compressed);
  });
  for (const Row& chunk : chunks) {
    if (!std::ranges::binary_search(stale, chunk["name"].text())) continue;
    plan.chunks.push_back({.name = chunk["name"].text(),
                           .bytes = chunk["bytes"].integer(),
                           .uncompressed_bytes = chunk["uncompressed_bytes"].integer()});
  }
  return plan;
}

void set_layout(Session& session, const Table& table, const Recompression& plan) {
  if (!plan.changes_layout) return;
  with_retry(
      session,
      [&] {
        Transaction transaction(session.db);
        session.db.run(layout_sql(table.relation.name, plan.layout));
        transaction.commit();
      },
      lock_attempts);
}

void rewrite_chunks(Session& session, const Server& server, const Table& table, Recompression& plan,
                    const OnProgress& progress) {
  Throttle throttle(session);
  std::int64_t done = 0;
  for (StaleChunk& chunk : plan.chunks) {
    throttle.wait(progress);
    progress("rewriting chunks", done++, std::ssize(plan.chunks));
    std::int64_t rows = 0;
    const std::optional<Failure> failure =
        failure_of([&] { with_retry(session, [&] { rows = rewrite(session.db, server, table, chunk); }); });
    if (failure) chunk.error = failure->message;
    if (!failure && done < std::ssize(plan.chunks)) throttle.pace(rows);
  }
}

}  // namespace ebbkeep
