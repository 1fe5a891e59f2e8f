# The manual as a site: mkdocs serve -f .mkdocs.yml
# docs/site_pages.py adds the front page, the reference and the examples, and makes the navigation.
site_name: typedrecord
site_dir: build/site
use_directory_urls: false  # So that the built site also opens from a disk.
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_pages.py]

theme:
  name: material
  font: false  # Its fonts would come from the network.
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false  # Read the source, so that no framework is imported.
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            extensions: [docs/site_options.py]
            filters: ["!^_", "^__getitem__$"]
            inherited_members: true
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
