# From this folder: conda env create -f environment.yml
name: kernel-forensics-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - ipywidgets>=8
  - jupyterlab>=4
  - matplotlib-base>=3.8
  - ml_dtypes>=0.5,!=0.7.0  # that release alone takes 0.7 s to import
  - numpy>=2
  - pandas>=2.2
  - scipy>=1.13
  - pip
  # The workbench itself, and the rest of what pyproject.toml lists.
  - pip:
      - --editable .[test]
