# An exported object holds the library's own executor. Clang compiles it to bitcode for each instruction set, which
# codegen/export/ links into the object's module. It needs no headers or libraries of those targets.
ask_llvm(LLVM_bindir --bindir)
find_program(BRUSHLESS_CLANG NAMES clang clang-19 HINTS ${LLVM_bindir})
execute_process(COMMAND ${BRUSHLESS_CLANG} -dumpversion OUTPUT_VARIABLE clang_version ERROR_QUIET)
if(NOT clang_version MATCHES "^19\\.")
    unset(BRUSHLESS_CLANG CACHE)
    report_missing("Clang 19" clang-19 "If it is elsewhere, pass -DBRUSHLESS_CLANG=/path/to/clang.")
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)
file(CONFIGURE OUTPUT ${generated}/executor.c CONTENT
     "#include \"runtime/executor.c\"\n#include \"runtime/region.c\"\n#include \"runtime/standalone.c\"\n")
# The outlined atomics of AArch64 are in libgcc, and not in libc.
set(aarch64_options -mno-outline-atomics)
foreach(architecture x86_64 aarch64)
    set(bitcode ${generated}/executor_${architecture}.bc)
    add_custom_command(
        OUTPUT ${bitcode} DEPENDS ${generated}/executor.c DEPFILE ${bitcode}.d
        COMMAND ${BRUSHLESS_CLANG} --target=${architecture}-unknown-linux-gnu ${${architecture}_options} -std=c11 -O2
                -fPIC -ffreestanding -nostdlibinc -fno-stack-protector -fno-ident -I${PROJECT_SOURCE_DIR}
                -MD -MF ${bitcode}.d -emit-llvm -c ${generated}/executor.c -o ${bitcode})
    list(APPEND executor_bitcode ${bitcode})
endforeach()
target_sources(brushless_core PRIVATE ${executor_bitcode})
set_source_files_properties(codegen/export/link_executor.c PROPERTIES OBJECT_DEPENDS "${executor_bitcode}"
                            COMPILE_DEFINITIONS BL_GENERATED="${generated}")
