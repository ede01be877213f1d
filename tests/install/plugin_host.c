/* A program that links neither libm nor brushless, and keeps its plug-in's symbols to the plug-in. */
#include <dlfcn.h>
#include <stddef.h>

int main(int count, char **arguments) {
    void *plugin = count == 2 ? dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    int (*run)(void) = plugin != NULL ? (int (*)(void))dlsym(plugin, "run_plugin") : NULL;
    return run != NULL ? run() : 2;
}
