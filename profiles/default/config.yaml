cores: all
keep-going: true            # a failed round costs only itself
scheduler: greedy           # follows the priorities exactly, and needs no solver
rerun-triggers: [mtime]     # dayzero decides from its records what is stale
drop-metadata: true
nolock: true                # dayzero's own lock dies with its run; this one would survive kill -9
keep-incomplete: true       # outputs are written atomically, so one that exists is whole
ignore-incomplete: true
