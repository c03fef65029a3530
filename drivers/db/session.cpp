#include "drivers/db/session.h"

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include <fmt/core.h>

#include "core/text/ascii.h"
#include "core/text/embedded.h"

namespace ebbkeep {

const EmbeddedFiles& sql_files();

namespace {

/// Over every session's `idle`: calls of in_parallel on one session can be nested.
std::mutex idle_mutex;

std::unique_ptr<Connection> take_idle(Session& session) {
  const std::lock_guard guard(idle_mutex);
  if (session.idle.empty()) return nullptr;
  std::unique_ptr<Connection> db = std::move(session.idle.back());
  session.idle.pop_back();
  return db;
}

}  // namespace

std::string_view sql_file(std::string_view path) {
  return sql_files().at(path);
}

std::string_view Session::dialect_file(std::string_view folder, std::string_view name) const {
  return sql_file(fmt::format("{}/{}/{}", folder, sql().folder(), name));
}

QualifiedName Session::locate(std::string_view declared) const {
  QualifiedName name = ebbkeep::locate(declared, db.dialect(), config.table_prefix);
  if (db.folds_names()) name.name = lower_case(name.name);
  return name;
}

std::string Session::own(std::string_view table) const {
  return db.quote(locate("ebbkeep." + std::string(table)));
}

void Session::sleep(Duration duration) const {
  std::mutex mutex;
  std::unique_lock guard(mutex);
  std::condition_variable_any().wait_for(guard, stop, duration, [] { return false; });
  if (stop.stop_requested()) throw DatabaseError(Fault::stopped, "", "stopped");
}

std::unique_ptr<Connection> Session::connect() const {
  return ebbkeep::connect(config.database, config.limits.lock_timeout, stop);
}

bool reusable(Connection& db) {
  try {
    return db.value(sql_file(fmt::format("db/{}/reusable.sql", db.sql().folder()))).flag();
  } catch (const DatabaseError& error) {
    if (error.fault() == Fault::stopped) throw;
    return false;
  }
}

void with_retry(const Session& session, const std::function<void()>& attempt, int attempts) {
  Duration pause = std::chrono::milliseconds{100};
  for (int tried = 1;; ++tried) {
    try {
      return attempt();
    } catch (const DatabaseError& error) {
      if (tried >= attempts || (error.fault() != Fault::lock_timeout && error.fault() != Fault::conflict)) throw;
    }
    // Jitter keeps two processes that collided from colliding again.
    session.sleep(pause / 2 + Duration{std::random_device{}() % pause.count()});
    pause = std::min<Duration>(pause * 2, std::chrono::seconds{3});
  }
}

void in_parallel(Session& session, std::size_t count, const std::function<void(Session&, std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto take_turns = [&](Session& own) {
    try {
      for (std::size_t item = next++; item < count; item = next++) work(own, item);
    } catch (...) {
      next = count;
      const std::lock_guard guard(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  const auto assist = [&] {
    try {
      std::unique_ptr<Connection> db = take_idle(session);
      if (!db || !reusable(*db)) db = session.connect();
      Session own{*db, session.config, session.stop, session.spare, {}, session.rate, session.command};
      take_turns(own);
      const std::scoped_lock guard(mutex, idle_mutex);
      if (!failure) session.idle.push_back(std::move(db));
    } catch (const DatabaseError&) {
      // The server has no connection to spare, so the others do this one's share.
    }
    session.spare->release();
  };
  {
    std::vector<std::jthread> threads;
    while (threads.size() + 1 < count && session.spare != nullptr && session.spare->try_acquire()) {
      threads.emplace_back(assist);
    }
    take_turns(session);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ebbkeep
