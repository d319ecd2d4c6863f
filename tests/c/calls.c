/* Makes a known number of calls. It knows nothing of ust. */
static int leaf(int n)
{
    return n & 1;
}

static int branch(void)
{
    int sum = 0;
    for (int n = 0; n < 10; n++) {
        sum += leaf(n);
    }
    return sum;
}

int main(void)
{
    return branch() + branch() + branch() - 15;
}
