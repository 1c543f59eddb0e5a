/*
 * Some questions to the driver about some GPUs, as one run of nvidia-smi asks them:
 * query LIBRARY NAME[,NAME...] INDEX...
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define VERSION(bytes, version) ((bytes) | (version) << 24)

/* A function takes a device, `count` of the numbers, and room that starts with `first_word`. */
static const struct query {
	const char *name, *function;
	int count;
	unsigned numbers[2], first_word;
} queries[] = {
	{ "mode", "nvmlDeviceGetComputeMode", 0, { 0 }, 0 },
	{ "recovery_action", "nvmlDeviceGetFieldValues", 1, { 1 }, 230 },
	{ "ecc_corrected", "nvmlDeviceGetTotalEccErrors", 2, { 0, 1 }, 0 },
	{ "ecc_uncorrected", "nvmlDeviceGetTotalEccErrors", 2, { 1, 1 }, 0 },
	{ "sram", "nvmlDeviceGetSramEccErrorStatus", 0, { 0 }, VERSION(104, 1) },
	{ "slowdown", "nvmlDeviceGetCurrentClocksThrottleReasons", 0, { 0 }, 0 },
	{ "temperature", "nvmlDeviceGetTemperature", 1, { 0 }, 0 },
	{ "fabric", "nvmlDeviceGetGpuFabricInfoV", 0, { 0 }, VERSION(40, 3) },
	{ "processes", "nvmlDeviceGetComputeRunningProcesses_v3", 0, { 0 }, 64 },
	{ "energy", "nvmlDeviceGetTotalEnergyConsumption", 0, { 0 }, 0 },
	{ "accounts", "nvmlDeviceGetAccountingPids", 0, { 0 }, 128 },
};

static int ask(void *library, const struct query *query, void *device)
{
	unsigned long long room[64] = { 0 }, list[512];
	void *function = dlsym(library, query->function);
	const unsigned *numbers = query->numbers;

	memcpy(room, &query->first_word, sizeof query->first_word);
	if (query->count == 0)
		return ((int (*)(void *, void *, void *))function)(device, room, list);
	if (query->count == 1)
		return ((int (*)(void *, unsigned, void *))function)(device, numbers[0], room);
	return ((int (*)(void *, unsigned, unsigned, void *))function)(device, numbers[0], numbers[1], room);
}

/* Returns 0 if every name is known, and the driver has answered each. */
static int ask_all(void *library, const char *names, void *device)
{
	size_t length = strcspn(names, ",");
	for (size_t i = 0; i < sizeof queries / sizeof *queries; i++)
		if (strlen(queries[i].name) == length && !strncmp(queries[i].name, names, length))
			return ask(library, &queries[i], device) ||
			       (names[length] && ask_all(library, names + length + 1, device));
	return 1;
}

int main(int argc, char **argv)
{
	void *library = argc > 2 ? dlopen(argv[1], RTLD_LAZY) : NULL, *device;
	if (!library)
		return 1;
	int (*init)(void) = dlsym(library, "nvmlInit_v2");
	int (*find)(unsigned, void **) = dlsym(library, "nvmlDeviceGetHandleByIndex_v2");
	int (*shutdown)(void) = dlsym(library, "nvmlShutdown");

	int failed = init();
	for (int i = 3; i < argc && !failed; i++)
		failed = find((unsigned)atoi(argv[i]), &device) || ask_all(library, argv[2], device);
	return failed || shutdown();
}
