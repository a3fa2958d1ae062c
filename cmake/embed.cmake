# Puts the text of the GPU's kernels into the program, for NVRTC to compile when they are needed.
# Included, this defines quench_embed_kernels. The build then runs it as a script.

if(CMAKE_SCRIPT_MODE_FILE)
  set(entries "")
  foreach(path IN LISTS FILES)
    get_filename_component(name "${path}" NAME)
    file(READ "${path}" text)
    string(APPEND entries "    {\"${name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(WRITE "${OUTPUT}" "// Written by cmake/embed.cmake.
#include \"cuda/embedded.h\"

std::span<const quench::cuda::EmbeddedFile> quench::cuda::kernel_files() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
  return()
endif()

# Adds to `target` a definition of kernel_files() that holds every .cuh file in `folder`.
function(quench_embed_kernels target folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.cuh)
  set(output ${PROJECT_BINARY_DIR}/embedded_kernels.cpp)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DOUTPUT=${output} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${files} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
