# Finds LLVM, and sets LLVM_includedir and LLVM_libfiles.
option(BRUSHLESS_STATIC_LLVM "Link the parts of LLVM that are used statically, as the wheel does" OFF)

# llvm-config, because LLVM's own CMake package needs a C++ compiler.
find_program(LLVM_CONFIG NAMES llvm-config-19)
if(NOT LLVM_CONFIG)
    message(FATAL_ERROR "LLVM 19 was not found. Install it (Debian: apt-get install llvm-19-dev), "
                        "or pass -DLLVM_CONFIG=/path/to/llvm-config.")
endif()
foreach(query includedir libfiles)
    execute_process(COMMAND ${LLVM_CONFIG} --${query} OUTPUT_VARIABLE LLVM_${query}
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endforeach()

if(BRUSHLESS_STATIC_LLVM)
    execute_process(COMMAND ${LLVM_CONFIG} --link-static --libfiles orcjit passes x86 aarch64
                    OUTPUT_VARIABLE archives OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    separate_arguments(LLVM_libfiles UNIX_COMMAND "${archives}")
    # By their run-time names, so that no development package is needed for them.
    list(APPEND LLVM_libfiles -l:libstdc++.so.6 -l:libz.so.1 -l:libzstd.so.1)
    add_link_options(LINKER:--gc-sections)
endif()
