/* A process whose first thread ends, while another thread runs on with the same open files. */
#include <pthread.h>
#include <unistd.h>

static void *wait_for_end_of_input(void *unused)
{
	char byte;
	while (read(0, &byte, 1) > 0)
		;
	return unused;
}

int main(void)
{
	pthread_t thread;
	if (pthread_create(&thread, NULL, wait_for_end_of_input, NULL) != 0)
		return 1;
	pthread_exit(NULL);
}
