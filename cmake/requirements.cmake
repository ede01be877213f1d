# Says what to install when something that the build needs is absent.

function(report_missing what debian_package)
    list(JOIN ARGN " " advice)
    message(FATAL_ERROR "brushless needs ${what}. On Debian or Ubuntu, run\n"
                        "    apt-get install ${debian_package}\n${advice}")
endfunction()

# Makes the target PkgConfig::<prefix>.
macro(require_library prefix name debian_package)
    find_package(PkgConfig QUIET)
    if(NOT PKG_CONFIG_FOUND)
        report_missing(pkg-config pkg-config)
    endif()
    pkg_check_modules(${prefix} IMPORTED_TARGET ${name})
    if(NOT ${prefix}_FOUND)
        report_missing("the library ${name} with its headers" ${debian_package} ${ARGN})
    endif()
endmacro()

# pip always names its interpreter. No package that could be installed would help, so this comes first.
if(Python_EXECUTABLE)
    execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sysconfig as s; print(s.get_config_var('Py_GIL_DISABLED'))"
                    OUTPUT_VARIABLE lacks_gil OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(lacks_gil STREQUAL "1")
        message(FATAL_ERROR "brushless needs the GIL, and ${Python_EXECUTABLE} is a free-threaded build of CPython. "
                            "Install it for the usual build, such as python3.14 in place of python3.14t.")
    endif()
endif()
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    message(FATAL_ERROR "brushless runs only on Linux, not on ${CMAKE_SYSTEM_NAME}.")
endif()
find_program(usual_compiler NAMES cc gcc clang NO_CACHE)
if(NOT usual_compiler AND NOT CMAKE_C_COMPILER AND NOT DEFINED ENV{CC})
    report_missing("a C compiler" build-essential)
endif()
