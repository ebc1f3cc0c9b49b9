channels: [conda-forge]
dependencies:
  - llama.cpp=9222=cpu_mkl_h261e0c4_0
