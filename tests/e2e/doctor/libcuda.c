/* Stands in for libcuda.so.1. It gives contexts as the mode in $NODE/node.json allows, unless
 * CONTEXT_RESULT says what to answer. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define UNUSED __attribute__((unused))

enum { SUCCESS = 0, DEVICE_UNAVAILABLE = 46, UNKNOWN = 999 };

int cuInit(UNUSED unsigned flags) { return chdir(getenv("NODE")) ? UNKNOWN : SUCCESS; }

int cuDeviceGet(UNUSED int *device, UNUSED int ordinal) { return getenv("CUDA_VISIBLE_DEVICES") ? SUCCESS : UNKNOWN; }

int cuCtxCreate_v2(UNUSED void **context, UNUSED unsigned flags, UNUSED int device)
{
    if (getenv("CONTEXT_RESULT"))
        return atoi(getenv("CONTEXT_RESULT"));
    if (system("grep -q prohibited node.json") == 0)
        return DEVICE_UNAVAILABLE;
    int kind = system("grep -q exclusive node.json") == 0 ? LOCK_EX : LOCK_SH;
    int context_file = open("context", O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    return flock(context_file, kind | LOCK_NB) ? DEVICE_UNAVAILABLE : SUCCESS;
}
