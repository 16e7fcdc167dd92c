site_name: asdpool
strict: true
use_directory_urls: false  # so that site/index.html opens without a server
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from the network
extra_css: [style.css]
hooks: [scripts/reference.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
# scripts/reference.py adds the pages that are made from the code.
nav:
  - index.md
  - Tutorials: [tutorial-alarms.md, tutorial-research.md]
  - Guides:
      - detector.md
      - budget.md
      - watch.md
      - reasons.md
      - harmless.md
      - watch-outputs.md
      - plant.md
      - running.md
      - sweep.md
      - layers.md
      - metrics.md
      - statistics.md
      - download.md
      - data.md
      - extraction.md
      - encoders.md
      - cache.md
      - cluster.md
      - scorers.md
      - ensembles.md
      - extending.md
      - reproducing.md
  - The method: [pooling.md, scoring.md, robust.md, calibration.md, readings.md]
  - Look-up: [glossary.md, formats.md, notes.md, limits.md, speed.md, accuracy.md, contributing.md]
  - Reference: [reference.md]
