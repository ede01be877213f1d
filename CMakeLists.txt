cmake_minimum_required(VERSION 3.25)
project(brushless VERSION 0.1.0 LANGUAGES C)

option(BRUSHLESS_PYTHON "Build the Python extension" ON)
set(BRUSHLESS_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
include(CTest)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The reference evaluator must round each operation by itself, as eager does.
add_compile_options(-Wall -Wextra -Wshadow -Werror=implicit-function-declaration -ffp-contract=off)
add_compile_definitions(_GNU_SOURCE=1)
if(BRUSHLESS_SANITIZE)
    add_compile_options(-fsanitize=${BRUSHLESS_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${BRUSHLESS_SANITIZE})
endif()

find_package(Threads REQUIRED)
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

# Everything that needs no Python.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
     ir/*.c runtime/*.c codegen/*.c frontend/trace/*.c frontend/aten/*.c)
add_library(brushless_core STATIC ${core_sources})
target_include_directories(brushless_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(brushless_core SYSTEM PRIVATE ${LLVM_includedir})
target_link_libraries(brushless_core PUBLIC ${LLVM_libfiles} Threads::Threads m ${CMAKE_DL_LIBS})

# Each exported header repeats one section of the public one, so codegen/ needs that section as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/brushless.h)
file(READ include/brushless.h public_header)
string(REGEX MATCH "#ifndef BL_COMMON_TYPES.*#endif /. BL_COMMON_TYPES ./" common_types "${public_header}")
string(REPLACE "\n" "\\n\"\n\"" common_types "${common_types}")
file(CONFIGURE OUTPUT generated/common_types.inc CONTENT "\"@common_types@\"\n" @ONLY)
target_include_directories(brushless_core PRIVATE ${PROJECT_BINARY_DIR}/generated)

# A wheel holds the Python extension alone.
if(NOT SKBUILD)
    find_package(PkgConfig REQUIRED)
    include(cmake/library.cmake)
    add_executable(embed examples/embed.c)
    target_link_libraries(embed PRIVATE brushless)
    add_executable(c_call bench/c_call.c)
    target_link_libraries(c_call PRIVATE brushless PkgConfig::FFI)
endif()

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS frontend/python/*.c)
if(BRUSHLESS_PYTHON AND python_sources)
    find_package(Python 3.11 EXACT REQUIRED COMPONENTS Interpreter Development.Module)
    Python_add_library(_native MODULE WITH_SOABI ${python_sources})
    target_link_libraries(_native PRIVATE brushless_core)
    target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
    install(TARGETS _native DESTINATION brushless COMPONENT python)

    # An importable copy of the package, for PYTHONPATH=build/package.
    set(package ${PROJECT_BINARY_DIR}/package/brushless)
    set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
    add_custom_target(package_files ALL COMMAND ${CMAKE_COMMAND} -E copy_directory
                      ${PROJECT_SOURCE_DIR}/frontend/python/brushless ${package})
endif()

if(BUILD_TESTING AND NOT SKBUILD)
    pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)
    # Each tests/c/test_*.c is a program. The other files there are shared by all of them.
    file(GLOB test_programs CONFIGURE_DEPENDS tests/c/test_*.c)
    file(GLOB test_support CONFIGURE_DEPENDS tests/c/*.c)
    list(FILTER test_support EXCLUDE REGEX "/test_[^/]*$")
    if(test_support)
        add_library(test_support STATIC ${test_support})
        target_link_libraries(test_support PUBLIC brushless_embedding PkgConfig::CHECK)
    endif()
    add_custom_target(threaded_tests)
    foreach(source ${test_programs})
        get_filename_component(name ${source} NAME_WE)
        add_executable(${name} ${source})
        target_link_libraries(${name} PRIVATE test_support)
        add_test(NAME ${name} COMMAND ${name})
        if(name MATCHES "thread")
            add_dependencies(threaded_tests ${name})
            set_tests_properties(${name} PROPERTIES LABELS threads)
        endif()
    endforeach()
    add_test(NAME embed COMMAND embed)
    if(NOT BRUSHLESS_SANITIZE)
        add_test(NAME install COMMAND ${PROJECT_SOURCE_DIR}/tests/install/run ${PROJECT_BINARY_DIR})
    endif()
endif()
