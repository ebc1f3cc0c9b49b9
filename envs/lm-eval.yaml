channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - lm-eval[api]==0.4.13
      - transformers==5.27.1  # only its tokenizers, for tasks that score log-likelihoods; no torch
