/* Stands in for libcuda.so.1. It gives contexts as the mode in $NODE/node.json allows, or through the
 * stand-in for MPS, and a kernel leaves an accounting record. Variables make it misbehave:
 *
 *   CONTEXT_RESULT   what to answer when asked for a context
 *   MPS_IS_BYPASSED  a client does not use the daemon
 *   NO_RECORD        the driver does not notice a kernel */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define UNUSED __attribute__((unused))

enum { SUCCESS = 0, DEVICE_UNAVAILABLE = 46, NOT_FOUND = 500, UNKNOWN = 999 };

static size_t allocated;
static int is_launched;

int cuInit(UNUSED unsigned flags) { return chdir(getenv("NODE")) ? UNKNOWN : SUCCESS; }

int cuDeviceGet(UNUSED int *device, UNUSED int ordinal) { return getenv("CUDA_VISIBLE_DEVICES") ? SUCCESS : UNKNOWN; }

int cuCtxCreate_v2(UNUSED void **context, UNUSED unsigned flags, UNUSED int device)
{
    if (getenv("CONTEXT_RESULT"))
        return atoi(getenv("CONTEXT_RESULT"));
    if (system("grep -q prohibited node.json") == 0)
        return DEVICE_UNAVAILABLE;
    if (!getenv("MPS_IS_BYPASSED") && system("./nvidia-cuda-mps-control client >/dev/null 2>&1") == 0)
        return SUCCESS;
    int kind = system("grep -q exclusive node.json") == 0 ? LOCK_EX : LOCK_SH;
    int context_file = open("context", O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    return flock(context_file, kind | LOCK_NB) ? DEVICE_UNAVAILABLE : SUCCESS;
}

int cuMemAlloc_v2(UNUSED unsigned long long *memory, size_t bytes)
{
    allocated += bytes;
    return SUCCESS;
}

int cuModuleLoadData(const char **module, const char *image)
{
    *module = image;
    return SUCCESS;
}

int cuModuleGetFunction(const char **kernel, const char *module, const char *name)
{
    *kernel = strstr(module, name);
    return *kernel ? SUCCESS : NOT_FOUND;
}

/* The arguments after the first do not matter here. */
int cuLaunchKernel(const char *kernel, ...)
{
    is_launched = kernel != NULL;
    return is_launched ? SUCCESS : NOT_FOUND;
}

int cuCtxSynchronize(void)
{
    char command[64];
    snprintf(command, sizeof command, "nvidia-smi -i 0 --ran-kernel %zu", allocated >> 20);
    return !is_launched || getenv("NO_RECORD") || system(command) == 0 ? SUCCESS : UNKNOWN;
}
