#include <algorithm>

#include "daemon/commands/command.h"

namespace ebbkeep {

Command describe_run();
Command describe_check();
Command describe_ensure();
Command describe_purge();
Command describe_reclaim();
Command describe_write();
Command describe_drain();
Command describe_refresh();
Command describe_status();
Command describe_doctor();
Command describe_import();
Command describe_advise();
Command describe_recompress();
Command describe_cleanup();
Command describe_restore();
Command describe_pause();
Command describe_resume();
Command describe_history();
Command describe_forget();
Command describe_uninstall();

const std::vector<Command>& commands() {
  static const std::vector<Command> all{
      describe_run(),    describe_check(),  describe_ensure(),     describe_purge(),   describe_reclaim(),
      describe_write(),  describe_drain(),  describe_refresh(),    describe_status(),  describe_doctor(),
      describe_import(), describe_advise(), describe_recompress(), describe_cleanup(), describe_restore(),
      describe_pause(),  describe_resume(), describe_history(),    describe_forget(),  describe_uninstall()};
  return all;
}

const Command* find_command(std::string_view name) {
  const auto found = std::ranges::find(commands(), name, &Command::name);
  return found == commands().end() ? nullptr : &*found;
}

}  // namespace ebbkeep
