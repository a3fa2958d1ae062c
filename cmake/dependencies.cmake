# Each library comes from the system if that has one new enough, and otherwise from a pinned release.

include(FetchContent)

function(quench_give_up name reason)
  message(FATAL_ERROR "${name} is not installed, and downloading it failed: ${reason}
Install the libraries that quench is built with, and try again:
  apt-get install libcli11-dev libfmt-dev libhwy-dev libprotozero-dev libxxhash-dev libzip-dev nlohmann-json3-dev zlib1g-dev
  dnf install cli11-devel fmt-devel highway-devel protozero-devel xxhash-devel libzip-devel json-devel zlib-devel
The tests also need GoogleTest, and the benchmarks Google Benchmark.")
endfunction()

# Downloads a release and sets <name>_SOURCE_DIR, without running the project's own CMake files.
function(quench_download name repository tag)
  set(archive ${FETCHCONTENT_BASE_DIR}/${name}-${tag}.tar.gz)
  string(TOUPPER FETCHCONTENT_SOURCE_DIR_${name} given_folder)
  if(NOT EXISTS ${archive} AND NOT ${given_folder})
    message(STATUS "${name} is not installed: downloading ${repository} ${tag}")
    file(DOWNLOAD https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz ${archive}.part
         STATUS status INACTIVITY_TIMEOUT 30 TLS_VERIFY ON)
    list(POP_FRONT status code)
    if(NOT code EQUAL 0)
      quench_give_up(${name} "${status}")
    endif()
    file(RENAME ${archive}.part ${archive})
  endif()
  FetchContent_Declare(${name} URL ${archive} SOURCE_SUBDIR no-such-folder)
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
  set(${name}_BINARY_DIR ${${name}_BINARY_DIR} PARENT_SCOPE)
endfunction()

# Downloads a release and adds its targets, with the options after DISABLE turned off.
function(quench_build name repository tag)
  cmake_parse_arguments(PARSE_ARGV 3 argument "" "" "DISABLE")
  foreach(option IN LISTS argument_DISABLE)
    set(${option} OFF CACHE BOOL "" FORCE)
  endforeach()
  quench_download(${name} ${repository} ${tag})
  # Headers marked as the system's are exempt from our warnings. CMake learned that in 3.25.
  set(system "")
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
    set(system SYSTEM)
  endif()
  add_subdirectory(${${name}_SOURCE_DIR} ${${name}_BINARY_DIR} EXCLUDE_FROM_ALL ${system})
endfunction()

# Makes <name>::headers for a library that is only headers, found under `folder` in its release.
function(quench_headers name header repository tag folder)
  find_path(${name}_INCLUDE_DIR ${header})
  set(headers ${${name}_INCLUDE_DIR})
  if(NOT headers)
    quench_download(${name} ${repository} ${tag})
    set(headers ${${name}_SOURCE_DIR}/${folder})
  endif()
  add_library(${name}::headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(${name}::headers INTERFACE ${headers})
endfunction()

find_package(Threads REQUIRED)

quench_headers(protozero protozero/pbf_reader.hpp mapbox/protozero v1.7.1 include)
quench_headers(xxHash xxhash.h Cyan4973/xxHash v0.8.3 .)

find_package(fmt 8 CONFIG QUIET)
if(NOT fmt_FOUND)
  quench_build(fmt fmtlib/fmt 11.2.0 DISABLE FMT_INSTALL)
endif()

find_package(nlohmann_json 3.10 CONFIG QUIET)
if(NOT nlohmann_json_FOUND)
  quench_build(nlohmann_json nlohmann/json v3.12.0)
endif()

find_package(CLI11 2.1 CONFIG QUIET)
if(NOT CLI11_FOUND)
  quench_build(CLI11 CLIUtils/CLI11 v2.5.0)
endif()

find_package(hwy 1.0.3 CONFIG QUIET)
if(NOT hwy_FOUND)
  quench_build(highway google/highway 1.3.0
    DISABLE HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_INSTALL HWY_ENABLE_TESTS)
  if(NOT TARGET hwy::hwy)
    add_library(hwy::hwy ALIAS hwy)
  endif()
endif()

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  # zlib's own CMake files rename a header in its source folder and export no include path.
  quench_download(zlib madler/zlib v1.3.1)
  set(zlib_sources adler32 compress crc32 deflate inffast inflate inftrees trees uncompr zutil)
  list(TRANSFORM zlib_sources REPLACE "(.+)" "${zlib_SOURCE_DIR}/\\1.c")
  add_library(zlib STATIC ${zlib_sources})
  target_include_directories(zlib SYSTEM PUBLIC ${zlib_SOURCE_DIR})
  add_library(ZLIB::ZLIB ALIAS zlib)
  # These satisfy libzip's own search for zlib.
  set(ZLIB_INCLUDE_DIR ${zlib_SOURCE_DIR})
  set(ZLIB_LIBRARY zlib)
endif()

# Not minizip: Debian 12's release of it misreads zip64 archives. And not find_package: libzip's
# package file fails unless its command-line tools are installed too.
find_path(libzip_INCLUDE_DIR zipconf.h)
find_library(libzip_LIBRARY zip)
if(libzip_INCLUDE_DIR AND libzip_LIBRARY)
  add_library(libzip::zip INTERFACE IMPORTED GLOBAL)
  target_include_directories(libzip::zip INTERFACE ${libzip_INCLUDE_DIR})
  target_link_libraries(libzip::zip INTERFACE ${libzip_LIBRARY})
else()
  quench_build(libzip nih-at/libzip v1.11.4
    DISABLE BUILD_DOC BUILD_EXAMPLES BUILD_OSSFUZZ BUILD_REGRESS BUILD_SHARED_LIBS BUILD_TOOLS
            ENABLE_BZIP2 ENABLE_COMMONCRYPTO ENABLE_GNUTLS ENABLE_LZMA ENABLE_MBEDTLS
            ENABLE_OPENSSL ENABLE_ZSTD LIBZIP_DO_INSTALL)
  if(NOT TARGET libzip::zip)
    add_library(libzip::zip ALIAS zip)
  endif()
endif()

if(QUENCH_BUILD_TESTS)
  find_package(GTest 1.11 CONFIG QUIET)
  if(NOT TARGET GTest::gmock)
    quench_build(googletest google/googletest v1.17.0 DISABLE INSTALL_GTEST)
  endif()
endif()

if(QUENCH_BUILD_BENCHMARKS)
  find_package(benchmark 1.6 CONFIG QUIET)
  if(NOT benchmark_FOUND)
    quench_build(benchmark google/benchmark v1.9.4
      DISABLE BENCHMARK_ENABLE_INSTALL BENCHMARK_ENABLE_TESTING BENCHMARK_ENABLE_WERROR)
  endif()
endif()
