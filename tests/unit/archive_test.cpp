#include <set>

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include "core/archive/columns.h"
#include "core/archive/credentials.h"
#include "core/archive/csv.h"
#include "core/archive/layout.h"
#include "core/archive/row_ranges.h"

namespace ebbkeep::archive {
namespace {

using namespace std::chrono_literals;
using Values = std::vector<std::optional<std::string>>;

TEST_CASE("archive: CSV gives back every value, wherever the text is cut") {
  CHECK(rc::check([] {
    std::vector<Values> written(*rc::gen::inRange<std::size_t>(1, 5));
    std::string text;
    for (Values& values : written) {
      for (int field = *rc::gen::inRange(1, 4); field > 0; --field) {
        const auto value = *rc::gen::container<std::string>(rc::gen::element('a', ',', '"', '\n', '\r', '\\', '\0'));
        values.push_back(*rc::gen::arbitrary<bool>() ? std::optional(value) : std::nullopt);
      }
      append_csv(text, std::vector<std::optional<std::string_view>>(values.begin(), values.end()));
    }
    std::vector<Values> read;
    const RecordReader keep = [&](Record record) { read.emplace_back(record.begin(), record.end()); };
    const std::size_t taken = parse_csv(std::span(text).first(*rc::gen::inRange<std::size_t>(0, text.size())), keep);
    RC_ASSERT(taken + parse_csv(std::span(text).subspan(taken), keep) == text.size());
    RC_ASSERT_FALSE(bool(read != written));
  }));
}

TEST_CASE("archive: ranges of rows behave as a set") {
  CHECK(rc::check([] {
    RowRanges ranges;
    std::set<std::int64_t> rows;
    for (int i = 0; i < 8; ++i) {
      const auto from = *rc::gen::inRange<std::int64_t>(0, 40);
      const std::int64_t to = from + *rc::gen::inRange(0, 8);
      ranges.add(from, to);
      for (std::int64_t row = from; row < to; ++row) rows.insert(row);
    }
    const RowRanges read = RowRanges::parse(ranges.text());
    RC_ASSERT(read.size() == std::ssize(rows));
    for (std::int64_t row = 0; row < 50; ++row) RC_ASSERT(read.contains(row) == rows.contains(row));
  }));
  CHECK_THROWS(RowRanges::parse("1-2 x"));
}

TEST_CASE("archive: a table's name is one folder below the prefix") {
  CHECK(locate_archive("file:///cold/", "iot.readings").url() == "file:///cold/iot.readings/");
  CHECK(locate_archive("s3://cold", "..").url() == "s3://cold/%2E./");
  CHECK(locate_archive("s3://cold/a/b", "../x y").url() == "s3://cold/a/b/%2E.%2Fx%20y/");
  CHECK_THROWS(locate_archive("s3://cold/a/../b", "t"));
  CHECK_THROWS(locate_archive("s3://key:secret@cold/a", "t"));

  const FileName name{2025y / 1 / 31, "a-1"};
  for (const std::string& key : {name.data_key(), name.manifest_key(), name.staged_key()}) CHECK(file_of(key) == name);
  for (const char* key : {"", "date=2025-01-31/", "date=2025-01-31/../x.csv.zst", "README"}) CHECK_FALSE(file_of(key));
}

TEST_CASE("archive: a manifest's type cannot add to a statement") {
  for (const char* type : {"numeric(10,2)", "\"My type\"[]", "enum('a,b','it''s')", "timestamp(3) with time zone"})
    CHECK(is_plain_type(type));
  for (const char* type : {"", "int); DROP TABLE t", "int, b int", "int -- x", "enum('a"})
    CHECK_FALSE(is_plain_type(type));
}

TEST_CASE("archive: a column that has had several types gets one that holds them all, or none") {
  CHECK(widest_type({"numeric(10,2)", "numeric(12,4)", "numeric(10,4)"}) == "numeric(12,4)");
  CHECK(widest_type({"bigint", "integer"}) == "bigint");
  CHECK(widest_type({"timestamp with time zone", "timestamp(0) with time zone"}) == "timestamp with time zone");
  CHECK(widest_type({"enum('a')", "enum('a','b')"}) == "enum('a','b')");
  CHECK_FALSE(widest_type({"numeric(10,4)", "numeric(10,2)"}));
  CHECK_FALSE(widest_type({"timestamp with time zone", "date"}));
  CHECK_FALSE(widest_type({"int", "int unsigned"}));
  CHECK_FALSE(widest_type({"json", "jsonb"}));
}

TEST_CASE("archive: a folder that the service's sandbox may forbid comes with the setting that allows it") {
  const auto advice = [](const char* url, std::errc cause) {
    return sandbox_advice(locate_archive(url, "t"), std::make_error_code(cause));
  };
  CHECK(advice("file:///srv/cold", std::errc::read_only_file_system)
            .ends_with("add ReadWritePaths=/srv/cold with systemctl edit"));
  CHECK(advice("file:///home/cold", std::errc::permission_denied)
            .find("ProtectHome=read-only and ReadWritePaths=/home/cold") != std::string::npos);
  CHECK(advice("file:///srv/cold", std::errc::no_space_on_device).empty());
  CHECK(advice("file:///var/lib/ebbkeep/archive", std::errc::permission_denied).empty());
  CHECK(advice("s3://cold", std::errc::permission_denied).empty());
}

TEST_CASE("archive: damaged ranges and keys are refused") {
  for (const char* text : {"-88-8", "5-2", "5"}) CHECK_THROWS(RowRanges::parse(text));
  CHECK_THROWS(parse_credentials("aws_access_key_id = a\rb\naws_secret_access_key = c"));
}

TEST_CASE("archive: credentials are read in either usual form") {
  for (const char* text : {"[other]\naws_access_key_id=no\n[default]\r\naws_access_key_id = "
                           "id\r\naws_secret_access_key = a/b+= # mine\r\n",
                           "\xEF\xBB\xBF"
                           "export AWS_ACCESS_KEY_ID=\"id\"\n# AWS_ACCESS_KEY_ID=old\nAWS_SECRET_ACCESS_KEY='a/b+='"}) {
    CHECK(parse_credentials(text).key_id == "id");
    CHECK(parse_credentials(text).secret == "a/b+=");
  }
  CHECK_THROWS_WITH(parse_credentials("aws_access_key_id = id"), "has no aws_secret_access_key");
}

}  // namespace
}  // namespace ebbkeep::archive
