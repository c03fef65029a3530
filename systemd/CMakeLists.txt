install(TARGETS ebbkeep)
