#include "kws.h"

int main(void)
{
    return kws_run(0) == -1 ? 42 : 1;
}
