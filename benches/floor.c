/*
 * The least that a hook could do: floor LIBRARY MODE INDEX...
 * It loads NVML and sets the modes, with no record, no lock, no deadline and no reading back.
 */
#include <dlfcn.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	void *library = argc > 2 ? dlopen(argv[1], RTLD_LAZY) : NULL, *device;
	if (!library)
		return 1;
	int (*init)(void) = dlsym(library, "nvmlInit_v2");
	int (*find)(unsigned, void **) = dlsym(library, "nvmlDeviceGetHandleByIndex_v2");
	int (*set)(void *, int) = dlsym(library, "nvmlDeviceSetComputeMode");
	int (*shutdown)(void) = dlsym(library, "nvmlShutdown");

	int failed = init();
	for (int i = 3; i < argc && !failed; i++)
		failed = find((unsigned)atoi(argv[i]), &device) || set(device, atoi(argv[2]));
	return failed || shutdown();
}
