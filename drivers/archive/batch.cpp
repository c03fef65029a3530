#include "drivers/archive/batch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/text/ascii.h"
#include "core/text/text.h"
#include "drivers/archive/dialect.h"

namespace ebbkeep::archive {
namespace {

/// A row's address as hexadecimal digits, eight for its page and four for its place. They sort as addresses do, and the
/// server writes them faster than `(12,3)`.
constexpr std::string_view address_sql = "encode(tidsend(ctid), 'hex')";

/// `(12,3)`
std::string tid_of(std::string_view address) {
  std::uint64_t number = 0;
  std::from_chars(address.data(), address.data() + address.size(), number, 16);
  return fmt::format("({},{})", number >> 16, number & 0xffff);
}

/// The key's first column, if it numbers the table's rows.
const Column* serial_column(const Relation& table, const Index* key) {
  const Column* const first = key != nullptr ? table.column(key->columns.front()) : nullptr;
  const bool numbers = first != nullptr && first->is_integer();
  return numbers && (key->columns.size() == 1 || first->has_default) ? first : nullptr;
}

/// Finds rows of a PostgreSQL heap by address. A row that takes an exported row's address later was written by a
/// transaction that the export could not see, and a rewrite of the table gives it a new file. The export saw all
/// transactions that had ended before it began, so only newer writers are listed.
class AddressBatches final : public BatchBuilder {
 public:
  AddressBatches(const retention::Scope& scope, const std::string& condition) {
    // Users' SQL could hold for other rows of a range by the time that it is deleted.
    if (!scope.terms.reach) condition_ = unindexed(condition);
    const std::string file = fmt::format("pg_relation_filenode({})", scope.part.oid);
    const Row start = scope.session.db.row(
        fmt::format("SELECT {} AS file, pg_snapshot_xmin(pg_current_snapshot())::xid AS oldest_running", file));
    same_file_ = fmt::format("(SELECT {} = {})", file, start["file"].integer());
    old_writer_ = fmt::format("age(xmin) > (SELECT age('{}'::xid))", start["oldest_running"].integer());
  }

  [[nodiscard]] std::string select() const override {
    return fmt::format("{}, CASE WHEN NOT {} THEN xmin END", address_sql, old_writer_);
  }

  [[nodiscard]] bool in_order() const override { return in_order_; }

  void add(Record fields) override {
    const std::string_view address = fields[0].value();
    in_order_ = in_order_ && last_ < address;
    last_ = address;
    if (batch_.rows == 0) first_ = address;
    batch_.identities.append(*fields[0]) += ' ';
    ++batch_.rows;
    if (fields[1] && fields[1] != last_writer_) writers_.insert(last_writer_ = *fields[1]);
  }

  Batch take() override {
    batch_.unchanged =
        fmt::format("({} OR xmin = ANY ('{{{}}}'::xid[])) AND {}", old_writer_, fmt::join(writers_, ","), same_file_);
    if (condition_) {
      batch_.range = fmt::format("ctid BETWEEN '{}' AND '{}' AND {}", tid_of(first_), tid_of(last_), *condition_);
    }
    writers_.clear();
    last_writer_.clear();
    return std::exchange(batch_, {});
  }

 private:
  std::optional<std::string> condition_;
  std::string first_;
  std::string last_;
  bool in_order_ = true;
  std::string same_file_;
  std::string old_writer_;
  Batch batch_;
  std::set<std::string> writers_;
  std::string last_writer_;
};

/// Finds rows by their key, and tells their versions by a hash of all their values.
class KeyBatches final : public BatchBuilder {
 public:
  explicit KeyBatches(const retention::Scope& scope)
      : key_(scope.row_key()),
        index_(retention::identifying_index(scope.table.relation)),
        version_(identity_sql(scope)),
        time_column_(scope.terms.column) {
    const Column* const serial = serial_column(scope.table.relation, index_);
    numbered_ = serial != nullptr;
    if (numbered_) serial_ = scope.session.db.quote(serial->name);
    if (index_ == nullptr && !scope.terms.time.format && scope.terms.time.kind != TimeKind::number) {
      by_time_ = true;
      key_ = retention::Key(scope.session.db.dialect(), scope.table.relation, {scope.terms.time.name});
      time_index_ = scope.table.relation.index_on(scope.terms.time.name);
    }
  }

  [[nodiscard]] std::string select() const override { return version_ + ", " + key_.select(); }
  [[nodiscard]] std::string order() const override {
    return index_ != nullptr ? "" : " ORDER BY " + time_column_ + ", " + version_;
  }
  [[nodiscard]] bool repeats_last(Record fields) const override { return fields[0] == last_version_; }

  void add(Record fields) override {
    if (!fields[0]) throw std::runtime_error("a row is too large for the server to hash; raise max_allowed_packet");
    last_version_ = *fields[0];
    batch_.identities.append(last_version_) += ' ';
    ++batch_.rows;
    std::int64_t number = 0;
    const std::string_view first = fields[1].value_or("");
    numbered_ = numbered_ && std::from_chars(first.data(), first.data() + first.size(), number).ec == std::errc() &&
                number >= 0;
    lowest_ = batch_.rows == 1 ? number : std::min(lowest_, number);
    highest_ = batch_.rows == 1 ? number : std::max(highest_, number);
    keys_.push_back(key_.read(Row(nullptr, {fields.begin() + 1, fields.end()})));
  }

  Batch take() override {
    const std::string_view versions = std::string_view(batch_.identities).substr(0, batch_.identities.size() - 1);
    // The versions alone tell which rows go, so a range may hold some others.
    const bool dense = numbered_ && highest_ - lowest_ < 2 * batch_.rows;
    if (by_time_) {
      batch_.where = fmt::format("{} BETWEEN {} AND {}", time_column_, keys_.front().front(), keys_.back().front());
    } else {
      batch_.where = dense ? fmt::format("{} BETWEEN {} AND {}", serial_, lowest_, highest_) : key_.among(keys_);
    }
    keys_.clear();
    if (const Index* const index = index_ != nullptr ? index_ : time_index_) batch_.index = index->name;
    batch_.unchanged = fmt::format("{} IN ({})", version_, replace_all(versions, " ", ","));
    return std::exchange(batch_, {});
  }

 private:
  retention::Key key_;
  const Index* index_;
  std::string version_;
  std::string time_column_;
  Batch batch_;
  std::vector<retention::Tuple> keys_;
  std::string last_version_;
  bool by_time_ = false;  ///< The rows have no key, and a range of their times finds them.
  const Index* time_index_ = nullptr;
  std::string serial_;
  bool numbered_ = false;
  std::int64_t lowest_ = 0;
  std::int64_t highest_ = 0;
};

/// What a batch's texts follow in its file.
struct BatchHeader {
  std::size_t part;
  std::int64_t first_row;
  std::int64_t rows;
  std::array<std::size_t, 5> sizes;
};

}  // namespace

void write_batch(File& file, const Batch& batch) {
  const BatchHeader header{
      batch.part,
      batch.first_row,
      batch.rows,
      {batch.where.size(), batch.range.size(), batch.index.size(), batch.unchanged.size(), batch.identities.size()}};
  const auto bytes = std::bit_cast<std::array<char, sizeof header>>(header);
  file.write({bytes.data(), bytes.size()});
  for (const std::string* text : {&batch.where, &batch.range, &batch.index, &batch.unchanged, &batch.identities})
    file.write(*text);
}

std::optional<Batch> read_batch(File& file) {
  std::array<char, sizeof(BatchHeader)> bytes{};
  if (file.read(bytes) != bytes.size()) return std::nullopt;
  const auto header = std::bit_cast<BatchHeader>(bytes);
  Batch batch{header.part, header.first_row, header.rows};
  std::size_t next = 0;
  for (std::string* text : {&batch.where, &batch.range, &batch.index, &batch.unchanged, &batch.identities}) {
    text->resize(header.sizes.at(next++));
    if (file.read(*text) != text->size()) throw StoreError("a temporary file is cut short");
  }
  return batch;
}

std::unique_ptr<BatchBuilder> batch_builder(const retention::Scope& scope, const std::string& condition) {
  if (scope.part.heap) return std::make_unique<AddressBatches>(scope, condition);
  return std::make_unique<KeyBatches>(scope);
}

std::string find_rows_sql(const Batch& batch, bool in_order) {
  if (!batch.where.empty()) return batch.where;
  if (in_order && !batch.range.empty()) return batch.range;
  std::vector<std::string> tids;
  for (const std::string_view address : split_at(trimmed(batch.identities), ' ')) tids.push_back(tid_of(address));
  return fmt::format(R"(ctid = ANY ('{{"{}"}}'::tid[]))", join(tids, R"(",")"));
}

std::string identity_sql(const retention::Scope& scope) {
  return scope.part.heap ? std::string(address_sql)
                         : archive_dialect(scope.session).version(scope.table.relation, false);
}

}  // namespace ebbkeep::archive
