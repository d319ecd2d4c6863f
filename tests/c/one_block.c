/* Allocates a block and frees it. */
#include <stdlib.h>

int main(void)
{
    void *volatile block = malloc(1001);

    free(block);
    return 0;
}
