/* Calls that are slow, recursive, left by longjmp, or never left. It knows nothing of ust. */
#include <setjmp.h>
#include <unistd.h>

static jmp_buf rescue;

static void quick(void)
{
}

static void nap(void)
{
    usleep(300000);
}

static void outer(void)
{
    quick();
    nap();
    quick();
}

/* The innermost call jumps out of all but the outermost. */
static void dive(int depth) /* NOLINT(misc-no-recursion) */
{
    if (depth == 0) {
        longjmp(rescue, 1);
    }
    if (depth < 3 || setjmp(rescue) == 0) {
        dive(depth - 1);
    }
}

static void leave(void)
{
    _exit(0);
}

int main(int argc, char **argv)
{
    (void)argv;
    for (int n = 0; argc > 1 && n < 300000; n++) {
        quick();
    }
    outer();
    dive(3);
    leave();
}
