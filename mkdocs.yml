site_name: survey_rs
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - tables
  - toc:
      permalink: true
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_options:
              warnings: false
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials:
      - tutorials/design.md
      - tutorials/weighting.md
      - tutorials/poll.md
      - tutorials/table.md
      - tutorials/trees.md
      - tutorials/selection.md
      - tutorials/matching.md
      - tutorials/assisted.md
      - tutorials/imputation.md
      - tutorials/survival.md
      - tutorials/effects.md
  - Methods:
      - methods/design.md
      - methods/weighting.md
      - methods/intervals.md
      - methods/rates.md
      - methods/tables.md
      - methods/trees.md
      - methods/regression.md
      - methods/labels.md
      - methods/terms.md
      - methods/margins.md
      - methods/selection.md
      - methods/matching.md
      - methods/assisted.md
      - methods/imputation.md
      - methods/survival.md
      - methods/effects.md
      - truth.md
  - Reference:
      - inputs.md
      - recipes.md
      - from-r.md
      - production.md
      - api.md
      - benchmarks.md
