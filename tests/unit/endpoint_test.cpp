#include "core/model/endpoint.h"

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <stdexcept>

using namespace ebbkeep;

namespace {

using Settings = std::map<std::string, std::string>;

/// All that a URL can put on the screen.
std::string shown(const std::string& url) {
  try {
    return to_string(parse_endpoint(url));
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

}  // namespace

TEST_CASE("an endpoint is read from a libpq URI or conninfo") {
  const Endpoint expected{
      Dialect::postgres,
      {{"host", "db"}, {"port", "5433"}, {"user", "a b"}, {"dbname", "app"}, {"sslmode", "require"}},
      "p@ss'"};
  for (const std::string url :
       {"postgresql://a%20b:p%40ss'@db:5433/app?sslmode=require", " postgres://a%20b:p@ss'@db:5433/app?ssl=true\n",
        "postgresql://?host=db&port=5433&user=a%20b&password=p%40ss'&dbname=app&sslmode=require",
        R"(host=db port = 5433 user='a b' password='p@ss\'' dbname=app sslmode=require)"}) {
    CAPTURE(url);
    CHECK(parse_endpoint(url) == expected);
  }
  CHECK(to_string(expected) == "postgresql://a%20b@db:5433/app?sslmode=require");
  CHECK(parse_endpoint("postgresql:///app").settings == Settings{{"dbname", "app"}});
  CHECK(parse_endpoint("postgresql://[::1]:1,b/").settings == Settings{{"host", "::1,b"}, {"port", "1,"}});
  CHECK(parse_endpoint("postgresql://%2Frun%2Fpg").settings == Settings{{"host", "/run/pg"}});
}

TEST_CASE("a MySQL endpoint takes MySQL's own spellings and no other keys") {
  const Endpoint expected{
      Dialect::mysql,
      {{"user", "u"}, {"dbname", "app"}, {"socket", "/s"}, {"sslmode", "verify-full"}, {"sslrootcert", "/ca"}}};
  CHECK(parse_endpoint("mysql://u@/app?socket=/s&sslmode=verify-full&sslrootcert=/ca") == expected);
  CHECK(parse_endpoint("mariadb://u@/app?unix_socket=/s&ssl-mode=VERIFY_IDENTITY&ssl-ca=/ca") == expected);
  CHECK(parse_endpoint("mysql://h/a?sslMode=DISABLED").settings.at("sslmode") == "disable");
  CHECK_THROWS_WITH(parse_endpoint("mysql://u@h/app?charset=utf8"), doctest::Contains("\"charset\""));
  CHECK_THROWS_WITH(parse_endpoint("mysql://h/app?sslmode=allow"), doctest::Contains("verify-full"));
}

TEST_CASE("a bad endpoint is refused") {
  for (const std::string url : {"", "app", "http://h/app", "postgresql://h:x/app", "postgresql://h:70000", "host='db",
                                "postgresql://[::1/app", "postgresql:///a%2", "postgresql:///a%00", "hots=db"}) {
    CAPTURE(url);
    CHECK_THROWS_AS(parse_endpoint(url), std::invalid_argument);
  }
}

TEST_CASE("an endpoint never shows a password, even one that was not encoded") {
  for (const std::string url : {"host=h password=s3c s3c", "host=h password=x s3c=1", "user= password=s3c",
                                "postgresql://h?password=x@s3c", "postgresql://h/db?sslpassword=s3c",
                                "postgresql://h/db?password=x&s3c=1", "postgresql//u:s3c@h/db", "u:s3c@tcp(h)/db"}) {
    CAPTURE(url);
    CHECK(shown(url).find("s3c") == std::string::npos);
  }
  CHECK(rc::check([] {
    const std::vector<std::string> pieces{"s3c", "31337", "@", "/", "?", ":", "%",
                                          "&",   "=",     "#", "[", ",", " ", "user="};
    std::string password;
    for (const auto& piece :
         *rc::gen::resize(6, rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces)))) {
      password += piece;
    }
    for (const std::string scheme : {"postgresql", "mysql"}) {
      const auto text = shown(std::string{scheme}.append("://u:").append(password).append("@h/db"));
      RC_ASSERT(text.find("s3c") == std::string::npos);
      RC_ASSERT(text.find("31337") == std::string::npos);
    }
  }));
}

TEST_CASE("a printed endpoint reads back unchanged") {
  CHECK(rc::check([] {
    Endpoint endpoint{*rc::gen::element(Dialect::postgres, Dialect::mysql)};
    for (const auto* const key : {"host", "user", "dbname", "sslcert"}) {
      if (const auto value = *rc::gen::string<std::string>(); !value.empty()) endpoint.settings[key] = value;
    }
    if (*rc::gen::arbitrary<bool>()) endpoint.settings["port"] = "5432";
    RC_ASSERT(parse_endpoint(to_string(endpoint)) == endpoint);
  }));
}
