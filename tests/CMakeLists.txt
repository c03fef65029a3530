find_package(doctest REQUIRED)
find_package(rapidcheck REQUIRED)

# Test code spends its time waiting for servers, so optimising it would only slow the build.
add_compile_options(-O0)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(ebbkeep_test_support STATIC ${support})
target_link_libraries(ebbkeep_test_support PUBLIC ebbkeep_daemon)
set_property(SOURCE support/checkout.cpp PROPERTY COMPILE_DEFINITIONS EBBKEEP_SOURCE="${PROJECT_SOURCE_DIR}")

file(GLOB_RECURSE cases CONFIGURE_DEPENDS unit/*.cpp integration/*.cpp cli/*.cpp)
add_executable(ebbkeep_tests main.cpp ${cases})
target_link_libraries(ebbkeep_tests PRIVATE ebbkeep_test_support doctest::doctest rapidcheck)

file(GLOB workloads CONFIGURE_DEPENDS bench/*.cpp)
add_executable(ebbkeep_bench ${workloads})
target_link_libraries(ebbkeep_bench PRIVATE ebbkeep_test_support)

add_executable(ebbkeep_demo demo/main.cpp)
target_link_libraries(ebbkeep_demo PRIVATE ebbkeep_test_support)

# `./dev fuzz` builds these with Clang. They are named here so that the linter knows their flags.
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(ebbkeep_fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzers})
target_link_libraries(ebbkeep_fuzzers PRIVATE ebbkeep_core)

foreach(program ebbkeep_tests ebbkeep_bench ebbkeep_demo)
  add_dependencies(${program} ebbkeep)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
