/* peak COMMAND...: prints the most KiB that the command, or any one of its children, had resident. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct rusage usage;
	int status = 1;
	pid_t child = argc > 1 ? fork() : -1;

	if (child == 0) {
		if (freopen("/dev/null", "w", stdout))
			execv(argv[1], argv + 1);
		_exit(1);
	}
	if (child < 0 || wait4(child, &status, 0, &usage) < 0)
		return 1;
	printf("%ld\n", usage.ru_maxrss);
	return status != 0;
}
