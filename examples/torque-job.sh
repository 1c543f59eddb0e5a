#!/bin/sh
# Two GPUs in shared mode. Submit it with: qsub torque-job.sh
#PBS -l nodes=1:gpus=2:shared

gpumode status
