cmake_minimum_required(VERSION 3.22...3.31)
project(quench VERSION 0.1.0 LANGUAGES C CXX)

option(QUENCH_BUILD_TESTS "Offer the target quench_tests" OFF)
option(QUENCH_BUILD_BENCHMARKS "Offer the target quench_kernel_bench" OFF)
option(QUENCH_WERROR "Treat warnings as errors" OFF)
set(QUENCH_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

# What all of the project's own code is compiled with.
function(quench_configure target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(${target} PRIVATE QUENCH_VERSION="${PROJECT_VERSION}")
  target_compile_options(${target} PRIVATE ${QUENCH_COMPILE_OPTIONS})
  target_link_libraries(${target} PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
endfunction()

# The libraries that belong to one folder of src/.
set(base_dependencies xxHash::headers)
set(onnx_dependencies protozero::headers)
set(cpu_dependencies hwy::hwy)
set(cuda_dependencies ${CMAKE_DL_LIBS})
set(data_dependencies libzip::zip ZLIB::ZLIB)

# One static library for each folder of src/, linked to the layers before it.
set(libraries "")
set(dependencies "")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cmake/layers.txt)
file(STRINGS cmake/layers.txt layers REGEX "^[a-z]")
foreach(layer IN LISTS layers)
  set(lower_libraries ${libraries})
  separate_arguments(layer)
  foreach(folder IN LISTS layer)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
    if(NOT sources)
      continue()
    endif()
    add_library(quench_${folder} STATIC ${sources})
    quench_configure(quench_${folder})
    target_include_directories(quench_${folder} PRIVATE src)
    target_link_libraries(quench_${folder} PRIVATE ${lower_libraries} ${${folder}_dependencies})
    list(PREPEND libraries quench_${folder})
    list(APPEND dependencies ${${folder}_dependencies})
  endforeach()
endforeach()
# These have loops for the compiler to vectorize.
foreach(library quench_cpu quench_quant)
  target_compile_options(${library} PRIVATE $<$<CONFIG:Release>:-O3>)
endforeach()

# A program from every source file under `folder`. It sees only the public headers.
function(quench_add_program target folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_executable(${target} ${sources})
    quench_configure(${target})
    target_link_libraries(${target} PRIVATE ${libraries} ${ARGN})
  endif()
endfunction()

# The same, but it also sees the private headers, and is built only when asked for by name.
function(quench_add_development_program target folder)
  quench_add_program(${target} ${folder} ${dependencies} ${ARGN})
  if(TARGET ${target})
    target_include_directories(${target} PRIVATE src ${folder})
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

quench_add_program(quench cli CLI11::CLI11)
if(TARGET quench)
  install(TARGETS quench)
endif()

if(QUENCH_BUILD_TESTS)
  quench_add_development_program(quench_tests tests GTest::gmock GTest::gtest_main)
  if(TARGET quench_tests)
    # Test code takes longer to optimize than to run.
    target_compile_options(quench_tests PRIVATE $<$<CONFIG:Release>:-O1>)
    target_compile_definitions(quench_tests PRIVATE QUENCH_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
  endif()
endif()

if(QUENCH_BUILD_BENCHMARKS)
  quench_add_development_program(quench_kernel_bench bench benchmark::benchmark)
endif()
