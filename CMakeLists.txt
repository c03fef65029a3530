cmake_minimum_required(VERSION 3.25)
project(ebbkeep VERSION 0.2.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

option(EBBKEEP_TESTS "Build the tests and benchmarks" OFF)
option(EBBKEEP_WERROR "Treat warnings as errors" OFF)

# Designated initialisers leave members at their defaults on purpose. g++ 12 reports overlapping copies that do not
# exist inside std::string (GCC bug 105329).
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion -Wold-style-cast
                    -Wnon-virtual-dtor -Woverloaded-virtual -Wimplicit-fallthrough -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> $<$<BOOL:${EBBKEEP_WERROR}>:-Werror>)

# ebbkeep mostly waits for the database, and its code is much of the daemon's memory. Only the files that handle each
# row of a `write`, an archive or a `restore` are optimised for speed.
add_compile_options($<$<CONFIG:Release>:-Os>)
set_source_files_properties(core/archive/csv.cpp drivers/archive/batch.cpp drivers/archive/postgres/dialect.cpp
                            drivers/db/postgres/wire.cpp drivers/queue/json_lines.cpp drivers/queue/json_row.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.74 REQUIRED COMPONENTS log)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_library(CCTZ_LIBRARY cctz REQUIRED)
pkg_check_modules(pqxx REQUIRED IMPORTED_TARGET libpqxx libpq)
pkg_check_modules(pq REQUIRED IMPORTED_TARGET libpq)
pkg_check_modules(mariadb REQUIRED IMPORTED_TARGET libmariadb)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET libzstd libcurl libcrypto)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

# A layer is every source file under its folder. What it links decides what it may call. Each folder is
# compiled and linted as one unit, since most of either's time goes to the standard library's headers.
function(add_layer layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(ebbkeep_${layer} STATIC ${sources})
  target_include_directories(ebbkeep_${layer} PUBLIC ${PROJECT_SOURCE_DIR})
  set_target_properties(ebbkeep_${layer} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
                        UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  foreach(source IN LISTS sources)
    cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    string(REPLACE / _ group ${folder})
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
  endforeach()
endfunction()

# Compiles a layer's files that match `pattern` into it, as `ebbkeep::<function>()` (see core/text/embedded.h).
function(embed_files layer pattern function)
  file(GLOB_RECURSE paths CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${layer} ${layer}/${pattern})
  set(entries "")
  foreach(path IN LISTS paths)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${layer}/${path})
    file(READ ${layer}/${path} text)
    string(APPEND entries "    {\"${path}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT embedded/${function}.cpp @ONLY CONTENT [[
#include "core/text/embedded.h"
namespace ebbkeep {
const EmbeddedFiles& @function@() {
  static const EmbeddedFiles files{
@entries@  };
  return files;
}
}
]])
  target_sources(ebbkeep_${layer} PRIVATE ${PROJECT_BINARY_DIR}/embedded/${function}.cpp)
endfunction()

add_layer(core)
target_link_libraries(ebbkeep_core PUBLIC fmt::fmt PRIVATE Boost::headers ${CCTZ_LIBRARY} PkgConfig::pq)

add_layer(config)
embed_files(config presets/*.toml preset_files)
target_link_libraries(ebbkeep_config PUBLIC ebbkeep_core PRIVATE tomlplusplus::tomlplusplus ${CCTZ_LIBRARY})

add_layer(drivers)
embed_files(drivers *.sql sql_files)
target_link_libraries(ebbkeep_drivers PUBLIC ebbkeep_core Threads::Threads
                      PRIVATE PkgConfig::pqxx PkgConfig::mariadb PkgConfig::archive nlohmann_json::nlohmann_json ${CCTZ_LIBRARY})

add_layer(daemon)
set_property(SOURCE daemon/version.cpp PROPERTY COMPILE_DEFINITIONS EBBKEEP_VERSION="${PROJECT_VERSION}")
target_link_libraries(ebbkeep_daemon PUBLIC ebbkeep_config ebbkeep_drivers nlohmann_json::nlohmann_json
                      PRIVATE Boost::log CLI11::CLI11 prometheus-cpp::core PkgConfig::systemd)

add_executable(ebbkeep daemon/main.cpp)
target_link_libraries(ebbkeep PRIVATE ebbkeep_daemon)

add_subdirectory(systemd)
if(EBBKEEP_TESTS)
  add_subdirectory(tests)
endif()
