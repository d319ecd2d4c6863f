/* Allocates in several ways, and leaks in one. It knows nothing of ust. */
#include <cstdlib>
#include <string>
#include <vector>

#define KEEP extern "C" __attribute__((noinline))

static void *volatile sink;

KEEP void leaky()
{
    sink = new char[777];
}

KEEP void tidy()
{
    sink = new char[100000];
    delete[] static_cast<char *>(sink);
}

KEEP void growing()
{
    void *block = nullptr;
    for (std::size_t bytes = 10; bytes <= 1000; bytes *= 10) {
        sink = block = std::realloc(block, bytes);
    }
    std::free(block);
}

KEEP void listing()
{
    std::vector<std::string> list(1, std::string(100, 'x'));
    sink = list.data();
}

int main()
{
    for (int n = 0; n < 3; n++) {
        leaky();
        tidy();
        growing();
        listing();
    }
}
