# Finds LLVM, and sets LLVM_includedir and LLVM_libfiles.
function(ask_llvm result)
    execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    set(${result} "${answer}" PARENT_SCOPE)
endfunction()

# llvm-config, because LLVM's own CMake package needs a C++ compiler.
find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config)
ask_llvm(LLVM_version --version)
ask_llvm(LLVM_includedir --includedir)
ask_llvm(LLVM_archives --link-static --libfiles orcjit passes irreader linker x86 aarch64)
# The whole shared LLVM takes longer to load than the rest of `import brushless`.
if(SKBUILD AND LLVM_archives)
    set(prefers_archives ON)
endif()
option(BRUSHLESS_STATIC_LLVM "Link the parts of LLVM that are used statically" ${prefers_archives})
if(BRUSHLESS_STATIC_LLVM)
    set(LLVM_libfiles "${LLVM_archives}")
else()
    ask_llvm(LLVM_libfiles --libfiles)
endif()
if(NOT LLVM_version MATCHES "^19\\." OR NOT EXISTS "${LLVM_includedir}/llvm-c/Core.h" OR NOT LLVM_libfiles)
    # So that the next run looks again.
    unset(LLVM_CONFIG CACHE)
    report_missing("LLVM 19 with its headers" llvm-19-dev "If it is elsewhere, pass -DLLVM_CONFIG=/path/to/llvm-config,"
                   "or with pip, -C cmake.define.LLVM_CONFIG=/path/to/llvm-config.")
endif()

separate_arguments(LLVM_libfiles UNIX_COMMAND "${LLVM_libfiles}")
# By their run-time names, so that no development package is needed for them.
list(APPEND LLVM_libfiles -l:libstdc++.so.6)
if(BRUSHLESS_STATIC_LLVM)
    list(APPEND LLVM_libfiles -l:libz.so.1 -l:libzstd.so.1)
    add_link_options(LINKER:--gc-sections)
endif()
