# Where dspherelets runs its work:
#
#     dspherelets fit INPUT OUTPUT -d 2 --cluster cluster-config.yaml
#
# As shipped, this file uses every core of the local machine. For another type of cluster,
# put one of the commented blocks in place of the first. docs/cluster-file.md lists every key.

type: threads
# workers: 4                    # threads; by default, one for each core
# memory_limit: 8GB             # for all the threads together

## Single-threaded worker processes on this machine. They listen on loopback only.
# type: processes
# workers: 4
# memory_limit: 2GB             # for each process
# dashboard_port: 8787          # Dask's dashboard (needs bokeh), at http://127.0.0.1:8787

## A Dask scheduler that is already running. Give its scheduler_file instead, if it wrote one.
# type: scheduler
# address: tcp://127.0.0.1:8786

## The job queues take dask-jobqueue's option names; cores and memory are those of one job.
## Traffic is encrypted with TLS unless you add "security: false".
# type: slurm
# jobs: 4
# cores: 8
# processes: 8
# memory: 32GB
# walltime: 02:00:00
# queue: compute
# account: my-project
# log_directory: logs

## In place of a fixed number of jobs, any queue can grow and shrink with the work.
# type: pbs
# adapt:
#   minimum_jobs: 1
#   maximum_jobs: 16
# cores: 8
# memory: 32GB
# walltime: 02:00:00
# job_script_prologue:
#   - module load python

## SGE asks for cores and memory in terms that each site defines.
# type: sge
# jobs: 4
# cores: 8
# memory: 32GB
# walltime: 02:00:00
# resource_spec: m_mem_free=4G
# job_extra_directives:
#   - -pe smp 8

## LSF takes its walltime as hours:minutes.
# type: lsf
# jobs: 4
# cores: 8
# memory: 32GB
# walltime: 02:00
# lsf_units: mb
