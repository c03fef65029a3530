#include "drivers/archive/batch.h"

#include <array>
#include <bit>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/text/text.h"
#include "drivers/archive/dialect.h"

namespace ebbkeep::archive {
namespace {

/// Finds rows of a PostgreSQL heap by address. A row that takes an exported row's address later was written by a
/// transaction that the export could not see, and a rewrite of the table gives it a new file.
class AddressBatches final : public BatchBuilder {
 public:
  explicit AddressBatches(const retention::Scope& scope) {
    const std::string file = fmt::format("pg_relation_filenode({})", scope.part.oid);
    same_file_ = fmt::format("(SELECT {} = {})", file, scope.session.db.value("SELECT " + file).integer());
  }

  [[nodiscard]] std::string select() const override { return "ctid, xmin"; }

  void add(Record fields) override {
    batch_.identities.append(fields[0].value()) += ' ';
    ++batch_.rows;
    if (fields[1] != last_writer_) writers_.insert(last_writer_ = fields[1].value());
  }

  Batch take() override {
    const std::string_view addresses = std::string_view(batch_.identities).substr(0, batch_.identities.size() - 1);
    batch_.where = fmt::format(R"(ctid = ANY ('{{"{}"}}'::tid[]))", replace_all(addresses, " ", R"(",")"));
    batch_.unchanged = fmt::format("xmin = ANY ('{{{}}}'::xid[]) AND {}", fmt::join(writers_, ","), same_file_);
    writers_.clear();
    last_writer_.clear();
    return std::exchange(batch_, {});
  }

 private:
  std::string same_file_;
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
        version_(identity_sql(scope)) {}

  [[nodiscard]] std::string select() const override { return version_ + ", " + key_.select(); }
  [[nodiscard]] std::string order() const override {
    return index_ != nullptr ? "" : " ORDER BY " + key_.columns() + ", " + version_;
  }
  [[nodiscard]] bool repeats_last(Record fields) const override { return fields[0] == last_version_; }

  void add(Record fields) override {
    if (!fields[0]) throw std::runtime_error("a row is too large for the server to hash; raise max_allowed_packet");
    last_version_ = *fields[0];
    batch_.identities.append(last_version_) += ' ';
    ++batch_.rows;
    keys_.push_back(key_.read(Row(nullptr, {fields.begin() + 1, fields.end()})));
  }

  Batch take() override {
    const std::string_view versions = std::string_view(batch_.identities).substr(0, batch_.identities.size() - 1);
    batch_.where = key_.among(std::exchange(keys_, {}));
    if (index_ != nullptr) batch_.index = index_->name;
    batch_.unchanged = fmt::format("{} IN ({})", version_, replace_all(versions, " ", ","));
    return std::exchange(batch_, {});
  }

 private:
  retention::Key key_;
  const Index* index_;
  std::string version_;
  Batch batch_;
  std::vector<retention::Tuple> keys_;
  std::string last_version_;
};

/// What a batch's texts follow in its file.
struct BatchHeader {
  std::size_t part;
  std::int64_t first_row;
  std::int64_t rows;
  std::array<std::size_t, 4> sizes;
};

}  // namespace

void write_batch(File& file, const Batch& batch) {
  const BatchHeader header{batch.part,
                           batch.first_row,
                           batch.rows,
                           {batch.where.size(), batch.index.size(), batch.unchanged.size(), batch.identities.size()}};
  const auto bytes = std::bit_cast<std::array<char, sizeof header>>(header);
  file.write({bytes.data(), bytes.size()});
  for (const std::string* text : {&batch.where, &batch.index, &batch.unchanged, &batch.identities}) file.write(*text);
}

std::optional<Batch> read_batch(File& file) {
  std::array<char, sizeof(BatchHeader)> bytes{};
  if (file.read(bytes) != bytes.size()) return std::nullopt;
  const auto header = std::bit_cast<BatchHeader>(bytes);
  Batch batch{header.part, header.first_row, header.rows};
  std::size_t next = 0;
  for (std::string* text : {&batch.where, &batch.index, &batch.unchanged, &batch.identities}) {
    text->resize(header.sizes.at(next++));
    if (file.read(*text) != text->size()) throw StoreError("a temporary file is cut short");
  }
  return batch;
}

std::unique_ptr<BatchBuilder> batch_builder(const retention::Scope& scope) {
  if (scope.part.heap) return std::make_unique<AddressBatches>(scope);
  return std::make_unique<KeyBatches>(scope);
}

std::string identity_sql(const retention::Scope& scope) {
  return scope.part.heap ? "ctid" : archive_dialect(scope.session).version(scope.table.relation, false);
}

}  // namespace ebbkeep::archive
