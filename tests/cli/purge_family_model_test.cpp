// Random families of tables, with cycles, `unlink` and archives. Whatever a purge makes of them, each row is still
// there, or has gone with a row that it belonged to and is in its table's archive. $EBBKEEP_SEEDS sets how many.
#include <array>
#include <cstdlib>
#include <map>
#include <random>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/purging.h"

namespace ebbkeep::test {
namespace {

/// `t0` is purged, and the other tables are in its `delete_with`. The key numbered `k` has the column `fk`.
class FamilyModel {
 public:
  FamilyModel(Site& site, unsigned seed) : site_(site), random_(seed), tables_(2 + below(3)) {
    for (int table = 1; table < tables_; ++table)
      keys_.push_back({table, below(table), chance(50) ? "CASCADE" : "NO ACTION"});
    constexpr std::array rules{"SET NULL", "SET NULL", "NO ACTION", "CASCADE"};
    for (int more = below(3); more >= 0; --more) {
      keys_.push_back({below(tables_), below(tables_), rules.at(random_() % rules.size()), true});
      keys_.back().unlinked = keys_.back().rule != "CASCADE" && chance(40);
    }
    for (int table = 0; table < tables_; ++table) create(table);
    for (std::size_t k = 0; k < keys_.size(); ++k) {
      description_ += fmt::format("ALTER TABLE t{} ADD FOREIGN KEY (f{}) REFERENCES t{} (id) ON DELETE {};\n",
                                  keys_[k].child, k, keys_[k].parent, keys_[k].rule);
    }
    site_.sql(description_);
    declare();
  }

  [[nodiscard]] const std::string& description() const { return description_; }

  void check() {
    for (int table = 0; table < tables_; ++table) {
      std::vector<std::string> reasons{table == 0 ? "w.at < '2021-01-01'" : "false"};
      for (std::size_t k = 0; k < keys_.size(); ++k) {
        if (keys_[k].child != table) continue;
        const std::string orphan = fmt::format("(w.f{} NOT IN (SELECT id FROM t{}))", k, keys_[k].parent);
        if (table != 0 && keys_[k].rule != "SET NULL" && !keys_[k].unlinked) reasons.push_back(orphan);
        CHECK(site_.count(fmt::format("t{0} t JOIN was{0} w USING (id) WHERE coalesce(t.f{1}, -1) <> "
                                      "CASE WHEN {2} THEN -1 ELSE coalesce(w.f{1}, -1) END",
                                      table, k, orphan)) == 0);
      }
      const std::string gone = fmt::format("was{0} w WHERE id NOT IN (SELECT id FROM t{0})", table);
      CHECK(ids(site_, fmt::format("{} AND ({}) IS NOT TRUE", gone, join(reasons, " OR "))).empty());
      if (archived_.at(table)) CHECK(ids(site_, fmt::format("cold{}", table)) == ids(site_, gone));
    }
  }

 private:
  static constexpr int family_rows = 8;

  struct Reference {
    int child = 0;
    int parent = 0;
    std::string rule;
    bool optional = false;
    bool unlinked = false;
  };

  int below(int bound) { return std::uniform_int_distribution(0, bound - 1)(random_); }
  bool chance(int percent) { return below(100) < percent; }

  void create(int table) {
    std::string columns;
    std::vector<std::string> values;
    values.reserve(family_rows);
    for (int id = 0; id < family_rows; ++id)
      values.push_back(fmt::format("{}, '{}-01-01'", id, chance(70) ? 2020 : 2099));
    for (std::size_t k = 0; k < keys_.size(); ++k) {
      if (keys_[k].child != table) continue;
      columns += fmt::format(", f{} int", k);
      for (std::string& row : values)
        row += keys_[k].optional && chance(50) ? ", NULL" : fmt::format(", {}", below(family_rows));
    }
    description_ += fmt::format(
        "CREATE TABLE t{0} (id int PRIMARY KEY, at date{1}); CREATE TABLE cold{0} (id int, at date{1}); "
        "INSERT INTO t{0} VALUES ({2}); CREATE TABLE was{0} AS SELECT * FROM t{0};\n",
        table, columns, join(values, "), ("));
    archived_[table] = chance(75);
  }

  void declare() {
    std::vector<std::string> dependents;
    for (int table = 1; table < tables_; ++table) {
      dependents.push_back(archived_.at(table) ? fmt::format("{{ table = 't{0}', archive_to = 'cold{0}' }}", table)
                                               : fmt::format("'t{}'", table));
    }
    std::vector<std::string> unlinked;
    for (std::size_t k = 0; k < keys_.size(); ++k) {
      if (keys_[k].unlinked) unlinked.push_back(fmt::format("'t{}.f{}'", keys_[k].child, k));
    }
    const std::string keys =
        fmt::format("batch = {}\n{}\ndelete_with = [{}]\nunlink = [{}]", chance(50) ? 2 : 100,
                    archived_.at(0) ? "archive_to = 'cold0'" : "", join(dependents), join(unlinked));
    description_ += keys + "\n";
    site_.configure(keeps_30_days("t0", keys));
  }

  Site& site_;
  std::mt19937 random_;
  int tables_;
  std::vector<Reference> keys_;
  std::map<int, bool> archived_;
  std::string description_;
};

}  // namespace

TEST_CASE("family model: a row goes only with one that it belongs to, and only into its archive") {
  const char* const asked = std::getenv("EBBKEEP_SEEDS");
  for (const Backend backend : engines()) {
    int purged = 0;
    for (unsigned seed = 0; seed < (asked != nullptr ? std::stoul(asked) : 25); ++seed) {
      Site site(backend);
      FamilyModel model(site, seed);
      const Outcome outcome = site.ebbkeep({"purge", "--all"});
      INFO(to_string(backend), ", seed ", seed, ":\n", model.description(), outcome.out, outcome.err);
      if (outcome.status != 0) CHECK(outcome.says("blocked"));
      model.check();
      purged += site.count("t0") < site.count("was0") ? 1 : 0;
    }
    CHECK(purged > 0);
  }
}

}  // namespace ebbkeep::test
