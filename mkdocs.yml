site_name: rl_train
use_directory_urls: false  # So that site/index.html opens with no server.
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/tools/outside_pages.py]
exclude_docs: |
  tools/
  requirements.txt
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # The source is read, never imported.
            extensions: [docs/tools/settings_tables.py]
            docstring_style: null
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - controller.md
      - migrating.md
      - glossary.md
  - Training:
      - python.md
      - recipes.md
      - experiments.md
      - agents.md
      - environments.md
      - batches.md
      - limits.md
      - episodes.md
      - not_learning.md
      - runs.md
      - modes.md
      - studies.md
      - reports.md
      - comparing.md
      - export.md
      - extending.md
      - devices.md
      - scaling.md
  - Logs and serving:
      - logged.md
      - logged_reference.md
      - tables.md
  - Reference:
      - reference/rl_train.md
      - reference/gin.md
      - reference/agents.md
      - reference/envs.md
      - reference/components.md
      - reference/logs.md
  - Results:
      - results.md
      - benchmarks/results/speed.md
      - benchmarks/results/suite.md
      - benchmarks/results/few_steps.md
      - benchmarks/results/control.md
      - benchmarks/results/fitted_q.md
      - benchmarks/results/ppo.md
      - benchmarks/results/batches.md
      - benchmarks/results/deep.md
      - benchmarks/results/regret.md
      - benchmarks/results/offline.md
      - benchmarks/results/limits.md
      - benchmarks/results/catalogue.md
      - benchmarks/results/trees.md
      - benchmarks/results/wide_columns.md
      - benchmarks/results/exploration.md
      - benchmarks/results/calibration.md
      - benchmarks/results/monitor.md
      - benchmarks/results/paired.md
      - benchmarks/results/logs.md
      - benchmarks/results/restarts.md
  - Project:
      - architecture.md
      - CHANGELOG.md
