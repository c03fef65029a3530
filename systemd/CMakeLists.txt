# The template unit is the plain one with a configuration file for each instance.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ebbkeep.service)
file(READ ebbkeep.service unit)
string(REPLACE "/ebbkeep.toml" "/%i.toml" unit "${unit}")
string(REGEX REPLACE "(Description=[^\n]*)" "\\1 (%i)" unit "${unit}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ebbkeep@.service "${unit}")

set(docs ${PROJECT_SOURCE_DIR}/docs)
install(TARGETS ebbkeep)
install(FILES ebbkeep.service ${CMAKE_CURRENT_BINARY_DIR}/ebbkeep@.service DESTINATION lib/systemd/system)
install(FILES sysusers.conf DESTINATION lib/sysusers.d RENAME ebbkeep.conf)
install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME ebbkeep)
install(FILES ${docs}/ebbkeep.1 DESTINATION share/man/man1)
install(FILES ${PROJECT_SOURCE_DIR}/config/ebbkeep.toml ${docs}/alerts.yml ${docs}/dashboard.json
        DESTINATION share/ebbkeep)
install(DIRECTORY ${docs}/ DESTINATION share/doc/ebbkeep FILES_MATCHING PATTERN *.md)
