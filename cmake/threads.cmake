# Joins the thread pool and what it needs into brushless_threads.c, for programs that have only an exported object.
set(thread_source ${PROJECT_BINARY_DIR}/generated/brushless_threads.c)
string(CONCAT thread_text
       "/* bl_default_host of brushless ${PROJECT_VERSION}, for exported objects. Compile it as C11, with -pthread.\n"
       " * It is generated from the library's sources, and is under the MIT licence. */\n"
       "#ifndef _GNU_SOURCE\n#define _GNU_SOURCE 1\n#endif\n\n${common_types}\n")

macro(add_thread_sources)
    foreach(name ${ARGN})
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
        file(READ ${name} part)
        string(REGEX REPLACE "#include \"[^\n]*\n" "" part "${part}")
        string(APPEND thread_text "\n${part}")
    endforeach()
endmacro()

add_thread_sources(support/status.h support/hash.h support/processor.h support/os/cpus.h support/os/process.h
                   support/os/threads.h runtime/step_table.h runtime/shares.h runtime/thread_pool.h)
string(APPEND thread_text "\n#ifdef __linux__\n")
add_thread_sources(support/os/cpus.c support/os/process.c support/os/threads.c)
string(APPEND thread_text "\n#endif\n")
add_thread_sources(support/os/portable_threads.c runtime/thread_pool.c)
file(CONFIGURE OUTPUT ${thread_source} CONTENT "@thread_text@" @ONLY)
