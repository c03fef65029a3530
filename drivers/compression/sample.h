#pragma once

#include <string>
#include <vector>

#include "core/compression/advice.h"
#include "drivers/db/session.h"

namespace ebbkeep::compression {

/// A chunk, or the rows of a plain table that would make one.
struct Chunk {
  std::string from_where;  ///< SQL that ends in a WHERE clause.
  double rows = 0;
  double bytes = 0;  ///< Without compression.
};

/// The table being advised on.
struct Source {
  Relation relation;
  std::string time;
  double bytes = 0;  ///< Without compression.
  std::size_t chunk_count = 0;
  std::vector<Chunk> chunks;  ///< Those to sample: each stands for an equal share of the table. None without rows.
};

/// Chooses the chunks to sample. `chunk_length` is for a plain table: in seconds, or in the ticks of an integer column.
Source choose_chunks(Session& session, const Relation& relation, const std::string& time, double chunk_length);

/// How many distinct values each list of columns takes in the chunk.
std::vector<double> count_distinct(Session& session, const Chunk& chunk,
                                   const std::vector<std::vector<std::string>>& lists);

struct Measurement {
  double stored_bytes = 0;  ///< For the whole chunk, as is the next.
  double compress_seconds = 0;
  double rows_per_batch = 0;
  std::vector<Duration> lookups;
};

/// Compresses a sample of the chunk, and times a lookup by each of `lookups`: for the time column, of the latest rows.
Measurement measure(Session& session, const Source& source, const Chunk& chunk, const Layout& layout,
                    const std::vector<std::string>& lookups);

/// Runs `work` in a transaction that is never committed, so that not even a kill can leave anything behind.
void in_discarded_transaction(Session& session, const std::function<void()>& work);

}  // namespace ebbkeep::compression
