# Builds the examples against an installed quench.
cmake_minimum_required(VERSION 3.22)
project(quench_examples LANGUAGES C CXX)

find_package(quench CONFIG REQUIRED)

add_executable(embed embed.c)
add_executable(quantize quantize.cpp)
target_link_libraries(embed PRIVATE quench::quench)
target_link_libraries(quantize PRIVATE quench::quench)
