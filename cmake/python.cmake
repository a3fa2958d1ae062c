# The module quench._core. In a wheel it is installed with the command; elsewhere it is put beside a
# link to each of the package's files, so that <build>/python can be imported from.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_DIR)
  message(FATAL_ERROR "The Python module needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
quench_configure(_core)
target_link_libraries(_core PRIVATE ${libraries})
# Another package may bring its own copy of a library that is linked in here.
target_link_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

if(SKBUILD)
  install(TARGETS _core DESTINATION quench)
  install(TARGETS quench DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/quench)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/quench python/quench/*)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/quench/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
# As pyproject.toml has it.
file(WRITE ${package}_ml-${PROJECT_VERSION}.dist-info/METADATA "Name: quench-ml\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${package}_ml-${PROJECT_VERSION}.dist-info/entry_points.txt
     "[torch_dynamo_backends]\nquench = quench.torch.backend:compile_graph\n")
