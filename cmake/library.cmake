# libquench, with its headers, a CMake package and a pkg-config file.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Public functions lie in several layers, so it takes all of their objects.
list(TRANSFORM libraries REPLACE ".+" "$<FILTER:$<TARGET_OBJECTS:\\0>,EXCLUDE,cmake_pch>"
     OUTPUT_VARIABLE objects)
add_library(quench_library SHARED ${objects})
quench_configure(quench_library)
target_link_libraries(quench_library PRIVATE ${dependencies})
target_compile_features(quench_library INTERFACE cxx_std_20)
target_include_directories(quench_library INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(quench_library PROPERTIES
  OUTPUT_NAME quench EXPORT_NAME quench VERSION ${PROJECT_VERSION}
  # Sources stay compatible between releases, but the C++ structs may grow.
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/quench)
install(TARGETS quench)
install(TARGETS quench_library EXPORT quench)
install(DIRECTORY include/quench TYPE INCLUDE)
install(EXPORT quench NAMESPACE quench:: FILE quench-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(quench-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/quench-config-version.cmake DESTINATION ${package_folder})

# Its paths start from its own place, so it holds under any prefix.
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT quench.pc @ONLY CONTENT [[
Name: quench
Description: Compiles a trained model into one file that runs faster
Version: @PROJECT_VERSION@
Cflags: -I${pcfiledir}/@to_headers@
Libs: -L${pcfiledir}/.. -lquench
]])
install(FILES ${PROJECT_BINARY_DIR}/quench.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
