cmake_minimum_required(VERSION 3.25)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(brushless VERSION ${version} LANGUAGES NONE)
include(cmake/requirements.cmake)
enable_language(C)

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
# A cached call takes under a microsecond, so it feels calls between files, `rep stos` on small structs, and the PLT.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
    include(CheckCCompilerFlag)
    include(CheckIPOSupported)
    check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
    # Link-time optimization does not see the symbols that its assembly defines.
    set_source_files_properties(codegen/llvm/embedded.c PROPERTIES COMPILE_OPTIONS -fno-lto)
    foreach(flag -mstringop-strategy=libcall -fno-plt)
        string(MAKE_C_IDENTIFIER "has${flag}" is_known)
        check_c_compiler_flag(${flag} ${is_known})
        if(${is_known})
            add_compile_options(${flag})
        endif()
    endforeach()
endif()
if(BRUSHLESS_SANITIZE)
    add_compile_options(-fsanitize=${BRUSHLESS_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${BRUSHLESS_SANITIZE})
    # That check reads a signature from in front of each function, and generated code has none.
    add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-sanitize=function>)
endif()

find_package(Threads REQUIRED)
include(cmake/llvm.cmake)

# Everything that needs no Python.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
     support/*.c ir/*.c runtime/*.c codegen/*.c frontend/trace/*.c frontend/aten/*.c)
add_library(brushless_core STATIC ${core_sources})
target_include_directories(brushless_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(brushless_core SYSTEM PRIVATE ${LLVM_includedir})
target_link_libraries(brushless_core PUBLIC ${LLVM_libfiles} Threads::Threads m ${CMAKE_DL_LIBS})

# Each exported header repeats the start of the public one, so codegen/ needs that as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/brushless.h pyproject.toml)
file(READ include/brushless.h public_header)
string(REGEX MATCH "#ifndef BL_COMMON_TYPES.*#endif /. BL_OBJECT_TYPES ./" common_types "${public_header}")
string(REPLACE "\n" "\\n\"\n\"" quoted_types "${common_types}")
file(CONFIGURE OUTPUT generated/common_types.inc CONTENT "\"@quoted_types@\"\n" @ONLY)
file(CONFIGURE OUTPUT generated/version.h CONTENT "#define BL_VERSION \"@PROJECT_VERSION@\"\n" @ONLY)
target_include_directories(brushless_core PUBLIC ${PROJECT_BINARY_DIR}/generated)

include(cmake/threads.cmake)

# The library keeps as LLVM IR the C that generated code holds.
set(generated_folder ${PROJECT_SOURCE_DIR}/codegen/llvm/generated)
file(GLOB generated_modules ${generated_folder}/*.ll)
set_source_files_properties(codegen/llvm/embedded.c PROPERTIES OBJECT_DEPENDS "${generated_modules}"
                            COMPILE_DEFINITIONS BL_GENERATED_FOLDER="${generated_folder}")

# A wheel holds the Python extension alone.
if(NOT SKBUILD)
    include(cmake/library.cmake)
    add_executable(embed examples/embed.c)
    target_link_libraries(embed PRIVATE brushless)
    add_executable(c_call bench/c_call.c)
    target_link_libraries(c_call PRIVATE brushless PkgConfig::FFI)
    add_executable(microkernels bench/microkernels.c)
    target_link_libraries(microkernels PRIVATE brushless_core)
    target_include_directories(microkernels SYSTEM PRIVATE ${LLVM_includedir})
endif()

if(BRUSHLESS_PYTHON)
    find_package(Python 3.11...<3.15 COMPONENTS Interpreter Development.Module)
    if(NOT Python_FOUND)
        report_missing("CPython 3.11 to 3.14 with its headers" python3-dev
                       "For the C library alone, pass -DBRUSHLESS_PYTHON=OFF.")
    endif()
    file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS frontend/python/*.c)
    Python_add_library(_native MODULE WITH_SOABI ${python_sources})
    set_source_files_properties(frontend/python/torch/run/masks.c PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
    target_link_libraries(_native PRIVATE brushless_core)
    target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
    install(TARGETS _native DESTINATION brushless COMPONENT python)
    install(FILES ${thread_source} DESTINATION brushless COMPONENT python)

    # An importable copy of the package, for PYTHONPATH.
    set(package ${PROJECT_BINARY_DIR}/package/brushless)
    set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
    add_custom_target(package_files ALL COMMAND ${CMAKE_COMMAND} -E copy_directory
                      ${PROJECT_SOURCE_DIR}/frontend/python/brushless ${package}
                      COMMAND ${CMAKE_COMMAND} -E copy ${thread_source} ${package})
endif()

if(BUILD_TESTING AND NOT SKBUILD)
    require_library(CHECK check check "To build without the tests, pass -DBUILD_TESTING=OFF.")
    # Each test_*.c under tests/c is a program, and all of them share the helpers.
    file(GLOB_RECURSE test_programs CONFIGURE_DEPENDS tests/c/test_*.c)
    file(GLOB test_support CONFIGURE_DEPENDS tests/c/helpers/*.c)
    add_library(test_support STATIC ${test_support})
    target_link_libraries(test_support PUBLIC brushless_embedding PkgConfig::CHECK)
    target_include_directories(test_support SYSTEM PUBLIC ${LLVM_includedir})
    target_compile_definitions(test_support PUBLIC C_COMPILER="${CMAKE_C_COMPILER}")
    add_custom_target(threaded_tests)
    foreach(source ${test_programs})
        get_filename_component(name ${source} NAME_WE)
        add_executable(${name} ${source})
        target_link_libraries(${name} PRIVATE test_support)
        add_test(NAME ${name} COMMAND ${name})
        if(name MATCHES "thread|embedding")
            add_dependencies(threaded_tests ${name})
            set_tests_properties(${name} PROPERTIES LABELS threads)
        elseif(source MATCHES "tests/c/codegen/gemm/|test_kernels|test_random_graphs")
            # They start first, so that no core is left alone with one at the end.
            set_tests_properties(${name} PROPERTIES LABELS slow COST 100)
        endif()
    endforeach()
    add_test(NAME embed COMMAND embed)
    add_test(NAME executor_is_current COMMAND ${PROJECT_SOURCE_DIR}/scripts/generate_executor --check)
    if(NOT BRUSHLESS_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
        add_test(NAME arm_tiles_do_not_spill
                 COMMAND python3 ${PROJECT_SOURCE_DIR}/bench/arm_estimates.py --check spills --program $<TARGET_FILE:microkernels>)
        add_test(NAME install COMMAND ${PROJECT_SOURCE_DIR}/tests/install/run ${PROJECT_BINARY_DIR})
        add_test(NAME missing COMMAND ${PROJECT_SOURCE_DIR}/tests/install/missing)
    endif()

    # Without libFuzzer, each fuzzer is a test that runs on seeded random bytes.
    foreach(name fuzz_api fuzz_cache)
        add_executable(${name} tests/fuzz/${name}.c)
        target_link_libraries(${name} PRIVATE brushless_embedding)
        if(BRUSHLESS_SANITIZE MATCHES "fuzzer-no-link")
            target_link_options(${name} PRIVATE -fsanitize=fuzzer)
        else()
            target_sources(${name} PRIVATE tests/fuzz/random_inputs.c)
            add_test(NAME ${name} COMMAND ${name})
        endif()
    endforeach()
endif()
