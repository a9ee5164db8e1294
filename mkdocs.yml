site_name: unibayes
strict: true
use_directory_urls: false
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
not_in_nav: examples/
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            heading_level: 2
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Get started: [tutorial.md, moving.md]
  - Write a model:
      - formulas.md
      - language.md
      - blocks.md
      - distributions.md
      - incomplete.md
      - time.md
      - gaussian.md
      - objective.md
  - Fit it:
      - defaults.md
      - backends.md
      - choosing.md
      - long-runs.md
      - results.md
  - Check it:
      - checking.md
      - calibration.md
      - report.md
  - Predict and decide:
      - prediction.md
      - effects.md
      - decisions.md
  - Compare models:
      - evidence.md
      - cross-validation.md
  - Use another method:
      - chains.md
      - exact.md
      - weighting.md
      - optimization.md
      - variational.md
      - em.md
      - intractable.md
  - Look up: [reference.md, limits.md, speed.md, changelog.md]
  - Extend it: [plugins.md, architecture.md, contributing.md]
