/* Loads, calls and unloads a library as often as each line of stdin says, and answers with the
 * bytes of its heap. It does not link libust itself. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments)
{
    char line[32];
    unsigned seq = 0;

    while (count == 2 && fgets(line, sizeof line, stdin)) {
        for (long left = strtol(line, NULL, 10); left > 0; left--) {
            void *library = dlopen(arguments[1], RTLD_NOW);
            void (*hit)(unsigned);

            if (!library) {
                (void)fprintf(stderr, "%s\n", dlerror());
                return 1;
            }
            *(void **)&hit = dlsym(library, "plugin_hit");
            hit(seq++);
            dlclose(library);
            if (dlopen(arguments[1], RTLD_NOW | RTLD_NOLOAD)) {
                (void)fputs("the library is still loaded\n", stderr);
                return 1;
            }
        }
        printf("%zu\n", mallinfo2().uordblks);
        (void)fflush(stdout);
    }
    return 0;
}
