#pragma once

#include <doctest/doctest.h>

#include <csignal>
#include <string>
#include <utility>
#include <vector>

#include "tests/cli/online_site.h"

namespace ebbkeep::test {

// Each stage of an online copy, by a statement that only it runs.
inline const std::string capturing = "CREATE TRIGGER ebbkeep_capture";
inline const std::string copying = "forgotten AS";
inline const std::string indexing = "CREATE INDEX braked";
inline const std::string replaying = "b.copies); TRUNCATE";
inline const std::string verifying = "ANALYZE";
inline const std::string swapping = "SET SCHEMA";
inline const std::string validating = "VALIDATE CONSTRAINT";

/// A site whose app.readings can hold any statement that checks, indexes or analyses rows 1 or 100, and any DDL.
class BrakedSite : public Site {
 public:
  /// For an online conversion. `toml` follows the table's declaration.
  explicit BrakedSite(const std::string& toml = "")
      : BrakedSite(Backend::timescale, ensure_online, declared_readings + toml) {}

  BrakedSite(Backend backend, std::vector<std::string> command, const std::string& toml)
      : Site(backend), command_(std::move(command)) {
    create_readings(*this, 500);
    sql(R"(
      CREATE TABLE brake (statement text, error text);
      GRANT SELECT ON brake TO PUBLIC;
      CREATE FUNCTION hold() RETURNS boolean LANGUAGE plpgsql AS $$
      DECLARE
        found_brake public.brake;
      BEGIN
        LOOP
          SELECT * INTO found_brake FROM public.brake WHERE strpos(current_query(), statement) > 0;
          EXIT WHEN NOT FOUND;
          IF found_brake.error IS NOT NULL THEN RAISE USING ERRCODE = found_brake.error; END IF;
          PERFORM pg_sleep(0.02);
        END LOOP;
        RETURN true;
      END $$;
      CREATE FUNCTION passes(id bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN id NOT IN (1, 100) OR public.hold(); END';
      CREATE FUNCTION hold_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.hold(); END';
      ALTER TABLE app.readings ADD CHECK (passes(id));
      CREATE INDEX braked ON app.readings (device) WHERE passes(id))");
    admin("CREATE EVENT TRIGGER hold ON ddl_command_end EXECUTE FUNCTION hold_ddl()");
    configure(toml);
  }

  /// Starts the command, and returns once it is held at the stage.
  [[nodiscard]] Process start_until(const std::string& stage) {
    sql("INSERT INTO brake VALUES ($1)", {stage});
    Process process = start(command_);
    REQUIRE(eventually([&] { return held() || !process.running(); }));
    REQUIRE_MESSAGE(process.running(), process.output());
    return process;
  }

  void kill_at(const std::string& stage) {
    start_until(stage).end(SIGKILL);
    admin(
        "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND wait_event = 'PgSleep'");
    release();
  }

  /// Runs the command with a stage that raises the error of that name.
  Outcome fail_at(const std::string& stage, const std::string& error) {
    sql("INSERT INTO brake VALUES ($1, $2)", {stage, error});
    Outcome outcome = ebbkeep(command_);
    release();
    return outcome;
  }

  [[nodiscard]] bool held() {
    return count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'") > 0;
  }
  void release() { sql("DELETE FROM brake"); }
  [[nodiscard]] std::string copy() { return text("SELECT oid::regclass FROM pg_class WHERE relname = 'ebbkeep_copy'"); }

 private:
  std::vector<std::string> command_;
};

}  // namespace ebbkeep::test
