# The CPU kernels' tests for 64-bit Arm, to run under qemu-user. They need no library for that
# architecture: fmt, Highway and xxHash are used as headers, and GoogleTest is built from source.
cmake_minimum_required(VERSION 3.22...3.31)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(quench_arm_tests LANGUAGES CXX)

option(QUENCH_WERROR "Treat warnings as errors" OFF)
set(GOOGLETEST /usr/src/googletest/googletest CACHE PATH "GoogleTest's sources")
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
include(${root}/cmake/compiler.cmake)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${root}/src/cpu/*.cpp)
file(GLOB_RECURSE others CONFIGURE_DEPENDS ${root}/src/base/*.cpp ${root}/src/ir/*.cpp
     ${root}/src/passes/*.cpp ${root}/src/plan/*.cpp ${root}/src/lower/lower.cpp
     ${root}/src/quant/columns.cpp ${root}/src/quant/groups.cpp ${root}/tests/cpu/*.cpp
     ${root}/tests/support/guard_pages.cpp)

add_library(kernels OBJECT ${kernels})
target_compile_options(kernels PRIVATE ${QUENCH_KERNEL_OPTIONS})
add_executable(quench_arm_tests ${others})
# Only the kernels are under test, and the rest takes longer to optimize than to run.
target_compile_options(quench_arm_tests PRIVATE -O1)
foreach(target kernels quench_arm_tests)
  target_include_directories(${target} PRIVATE ${root}/include ${root}/src ${root}/tests)
  target_compile_definitions(${target} PRIVATE FMT_HEADER_ONLY QUENCH_VERSION="test")
  target_compile_options(${target} PRIVATE ${QUENCH_COMPILE_OPTIONS} -Wno-psabi)
  target_precompile_headers(${target} PRIVATE ${QUENCH_COMMON_HEADERS})
endforeach()

add_library(googletest OBJECT ${GOOGLETEST}/src/gtest-all.cc ${GOOGLETEST}/src/gtest_main.cc)
target_include_directories(googletest SYSTEM PUBLIC ${GOOGLETEST}/include PRIVATE ${GOOGLETEST})
target_link_libraries(quench_arm_tests PRIVATE kernels googletest -static)
