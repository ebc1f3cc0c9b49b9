# snakemake --profile profiles/slurm report --configfile STUDY
# Each deployment gets a node to itself, with its GPUs (expect.count) and time limit (timeouts.deadline).
executor: slurm
jobs: 8             # allocations at once
latency-wait: 120   # a shared file system may be slow to show what another node wrote

# Your site's own settings go here, or in --set-resources:
# set-resources:
#   allocation: {slurm_partition: gpu, slurm_account: my-project, constraint: h200}
