# Language, optimization and warnings. There is no -march: kernels name their instruction set in
# target attributes and are chosen at run time, so one binary serves every CPU.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "quench needs g++ 12 or later, or clang; this is g++ "
                      "${CMAKE_CXX_COMPILER_VERSION}. Name another compiler in CXX.")
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Only the kernels gain from -O3; they ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without the first setting, ccache keeps nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros
      CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE_PROGRAM})
endif()

# Precompiling these saves two fifths of the build. `make lint` goes without, and so finds a missing
# include.
set(QUENCH_COMMON_HEADERS
    <fmt/format.h> <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <mutex>
    <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector>)

set(QUENCH_COMPILE_OPTIONS
    -Wall -Wextra -Wshadow
    # Option structs are meant to be initialized in part.
    -Wno-missing-field-initializers
    # Results must not depend on where a compiler chooses to fuse a multiply and an add.
    -ffp-contract=off
    # Position-independent code may still inline its own functions.
    -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # g++ 12 reports an overlap inside std::string's operator+ where there is none (GCC bug 105651).
  list(APPEND QUENCH_COMPILE_OPTIONS -Wno-restrict)
endif()
if(QUENCH_WERROR)
  list(APPEND QUENCH_COMPILE_OPTIONS -Werror)
endif()

# For folders that have loops for the compiler to vectorize.
set(QUENCH_KERNEL_OPTIONS $<$<CONFIG:Release>:-O3>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # Otherwise g++ moves all of a tile's loads to its start, and spills the sums.
  list(APPEND QUENCH_KERNEL_OPTIONS -fno-schedule-insns)
endif()

if(QUENCH_SANITIZE)
  add_compile_options(-fsanitize=${QUENCH_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1 -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${QUENCH_SANITIZE})
endif()
