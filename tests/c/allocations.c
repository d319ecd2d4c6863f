/* Calls each allocating function, and prints the blocks that it got. It knows nothing of ust. */
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
    const volatile size_t too_much = SIZE_MAX;
    void *blocks[8] = {NULL};
    void *none = NULL;

    blocks[0] = malloc(1001);
    blocks[1] = calloc(2, 1002);
    blocks[2] = reallocarray(NULL, 1, 1003);
    blocks[3] = memalign(64, 1004);
    blocks[4] = aligned_alloc(128, 1024);
    blocks[5] = valloc(1006);
    blocks[6] = pvalloc(1007);
    if (posix_memalign(&blocks[7], 256, 1008) != 0 || posix_memalign(&none, 3, 1009) != EINVAL) {
        abort();
    }
    errno = 0;
    if (malloc(too_much) != NULL || errno != ENOMEM) {
        abort();
    }
    for (int at = 0; at < 8; at++) {
        printf("%p\n", blocks[at]);
    }
    for (int at = 0; at < 8; at++) {
        free(blocks[at]);
    }
    if (fork() == 0) {
        free(malloc(2001));
        _exit(0);
    }
    wait(NULL);
    return 0;
}
