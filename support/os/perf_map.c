#include "support/os/perf_map.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_wanted(void) {
    const char *setting = secure_getenv("BRUSHLESS_PERF_MAP");
    /* perf sets the second variable for the command that it starts. */
    return setting != NULL ? strcmp(setting, "1") == 0 : secure_getenv("PERF_BUILDID_DIR") != NULL;
}

/* The object has just been linked, so it is well formed. */
static bool find_code(const char *object, uint64_t *function_offset, uint64_t *bytes) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)object;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(object + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        const Elf64_Sym *symbols = (const Elf64_Sym *)(object + table->sh_offset);
        for (size_t index = 0; table->sh_type == SHT_SYMTAB && index < table->sh_size / sizeof *symbols;
             index++) {
            if (symbols[index].st_info == ELF64_ST_INFO(STB_GLOBAL, STT_FUNC)) {
                *function_offset = symbols[index].st_value;
                *bytes = sections[symbols[index].st_shndx].sh_size;
                return true;
            }
        }
    }
    return false;
}

void bl_perf_map_add(const char *object, uintptr_t function, const char *name) {
    uint64_t offset, bytes;
    if (!is_wanted() || !find_code(object, &offset, &bytes))
        return;
    /* perf fixes the path, in a folder where anyone could have put a file of that name first. */
    char path[64];
    (void)snprintf(path, sizeof path, "/tmp/perf-%d.map", (int)getpid());
    int file =
        open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR);
    if (file < 0)
        return;
    struct stat status;
    if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid())
        (void)dprintf(file, "%" PRIx64 " %" PRIx64 " brushless::%s\n", function - offset, bytes, name);
    close(file);
}
