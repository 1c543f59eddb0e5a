/* The plugin's part in slurmstepd: it runs `gpumode step`, and passes its words on. */
#ifndef GPUMODE_STEP_H
#define GPUMODE_STEP_H

#include <slurm/spank.h>

#pragma GCC visibility push(hidden)

/* Longer than any value that the options take. */
#define LONGEST_VALUE 32

/* From srun to slurmstepd. Names that begin with SLURM_ get past --export=NONE. */
#define STEP_MODE_VARIABLE "SLURM_GPUMODE_STEP_MODE"

/* From srun to slurmstepd too: this srun has made the job, so the job ends with the step. */
#define WHOLE_JOB_VARIABLE "SLURM_GPUMODE_WHOLE_JOB"

void step_start(spank_t spank, int argc, char **argv);
void step_tell_task(spank_t spank);
void step_task_exit(int argc, char **argv);
void step_end(int argc, char **argv);

#pragma GCC visibility pop

#endif
