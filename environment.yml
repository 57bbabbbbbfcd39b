# conda env create -f environment.yml && conda activate labkit
# The dependencies come from pyproject.toml, so there is one list of them.
name: labkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - binutils  # whole programs need it, and a g++ that nvcc 13.0 knows
  - gxx>=12,<16
  - pip
  - pip:
      - -e .
      - hypothesis>=6.100,<7
      - playwright>=1.50,<2
      - pytest>=8,<10
