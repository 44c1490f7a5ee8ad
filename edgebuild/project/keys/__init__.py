"""The larger keys of case.yml and edgebuild.yml, one module for each."""
