#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/compression/advice.h"
#include "drivers/db/session.h"

// Choosing a compression layout, and adopting one. Each function throws, naming the table, when it cannot start.
namespace ebbkeep {

struct Advice {
  std::string time_column;
  std::int64_t bytes = 0;  ///< Without compression.
  std::int64_t chunk_rows = 0;
  std::int64_t chunks = 0;
  std::int64_t sampled_chunks = 0;
  std::vector<std::string> lookups;  ///< The column that each of a trial's lookups filters on.
  std::vector<Trial> trials;
};

/// Measures the declared layout, the current one, one for each of `segmentby` and some of its own on samples. It only
/// reads the table, and commits nothing. The table need not be declared. Needs prepare_schema.
Advice advise(Session& session, const std::string& name, const std::vector<std::vector<std::string>>& segmentby,
              const OnProgress& progress);

/// A compressed chunk whose layout is not the declared one.
struct StaleChunk {
  std::string name;  ///< As SQL writes it.
  std::int64_t bytes = 0;
  std::int64_t uncompressed_bytes = 0;
  bool rewritten = false;
  std::optional<std::string> error;
};

struct Recompression {
  Layout layout;
  bool changes_layout = false;  ///< The table's own setting is another.
  std::vector<StaleChunk> chunks;

  /// The free disk that rewriting the largest chunk takes, if its new form is no larger than its old one.
  [[nodiscard]] std::int64_t headroom() const;
};

/// What it takes to adopt the declared layout. Changes nothing.
Recompression plan_recompression(Session& session, const Server& server, const Table& table);
/// Makes it the layout of chunks compressed from now on.
void set_layout(Session& session, const Table& table, const Recompression& plan);
/// Rewrites the chunks, each in a transaction of its own. One that fails stops no other.
void rewrite_chunks(Session& session, const Server& server, const Table& table, Recompression& plan,
                    const OnProgress& progress);

/// Throws unless the server can compress, and the table exists with every column that the layouts name.
void require_compressible(const Server& server, const std::string& name, const Relation& relation,
                          const std::vector<Layout>& layouts);
std::vector<std::string> columns_of(const std::vector<Layout>& layouts);

}  // namespace ebbkeep
