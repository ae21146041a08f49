// Preloaded into llama.cpp's programs. They print through a thread that they do not wait for, so on
// a busy machine the end of their output would be lost.

#define _GNU_SOURCE
#include <dlfcn.h>

__attribute__((destructor)) static void drain_log(void) {
    void* (*main_log)(void) = dlsym(RTLD_DEFAULT, "_Z15common_log_mainv");
    void (*pause_log)(void*) = dlsym(RTLD_DEFAULT, "_Z16common_log_pauseP10common_log");
    if (main_log && pause_log) {
        pause_log(main_log());
    }
}
