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
  - Tutorials: [tutorial-research.md, tutorial-alarms.md]
  - Research: [data.md, extraction.md, encoders.md, scoring.md, evaluation.md, reproducing.md, extending.md]
  - Alarms: [alarms.md, watching.md]
  - Look-up: [method.md, measurements.md, formats.md, limits.md, contributing.md]
  - Reference: [reference.md]
