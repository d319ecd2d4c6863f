/* Runs a copy of a function from anonymous memory, and names it in its perf map. Prints that
 * file's path. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

extern const char __start_copied[], __stop_copied[];

__attribute__((section("copied"), used)) static void count(unsigned limit) {
    for (volatile unsigned n = 0; n < limit; n++) {
    }
}

int main(void) {
    char path[64];
    const size_t bytes = __stop_copied - __start_copied;
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, __start_copied, bytes);
    __builtin___clear_cache(code, code + bytes);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    /* The later of two lines for an address holds. */
    fprintf(map, "%zx %zx stale\nnonsense\n", (size_t)code, bytes);
    fprintf(map, "%zx %zx JS:*count app.js:1\n", (size_t)code, bytes);
    fclose(map);
    while (clock() < CLOCKS_PER_SEC / 3)
        ((void (*)(unsigned))code)(1000000);
    return puts(path) < 0;
}
