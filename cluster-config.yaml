# Where dspherelets runs its work:
#
#     dspherelets fit INPUT OUTPUT -d 2 --cluster cluster-config.yaml
#
# As shipped, this file uses every core of the local machine. For another type of cluster,
# put one of the commented blocks in place of the first. --dry-run checks a file.
#
# Sizes and durations need a unit, as in 16GiB or 10m. Other values are taken as typed.

type: threads
# workers: 4                    # threads; by default, one for each core
# memory_limit: 8GB             # for all the threads together

## Single-threaded worker processes on this machine. They listen on loopback only.
# type: processes
# workers: 4
# memory_limit: 2GB             # for each process; by default, an equal share of the machine
# local_directory: /tmp         # where workers spill
# dashboard_port: 8787          # Dask's dashboard (needs bokeh), at http://127.0.0.1:8787

## A Dask scheduler that is already running. Give its scheduler_file instead, if it wrote one.
# type: scheduler
# address: tcp://127.0.0.1:8786
# timeout: 10s                  # how long to wait for the scheduler, or for its file
# worker_timeout: 10m           # how long work may wait with no worker at all
## For TLS, add "security" with the files tls_ca_file, tls_client_cert and tls_client_key.

## The job queues need cores and memory, which are those of one job. They take dask-jobqueue's
## options under their own names, and what the file leaves out comes from Dask's configuration.
## These keys are for every queue:
##   jobs                   A fixed number of jobs; by default 1.
##   processes              Workers in one job, which share its cores and memory; by default
##                          about the square root of cores.
##   adapt                  In place of jobs: maximum_jobs, and optionally minimum_jobs, interval,
##                          wait_count and target_duration.
##   worker_timeout         How long work may wait with no worker at all; by default 6h.
##   security               true, the default, makes TLS keys for the run, and false turns TLS off.
##                          Or give files: tls_ca_file, and tls_ROLE_cert and tls_ROLE_key for
##                          client, scheduler and worker.
##   shared_temp_directory  Holds the run's keys, which only you can read; by default
##                          ~/.cache/dspherelets. Workers must see it.
##   interface              The network for the scheduler and the workers, such as ib0.
##   scheduler_options      host, port, interface, contact_address and dashboard_address. The
##                          dashboard has no login, even with TLS.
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
