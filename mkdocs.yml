site_name: loopwise
site_description: Plain Python loops, run on arrays as SIMD code on every core, with derivatives
use_directory_urls: false  # so that the pages open from disk

theme:
  name: material
  font: false  # the default comes from another host
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

hooks: [tools/manual_pages.py]
watch: [src, examples, benchmarks, CONTRIBUTING.md]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # A docstring gives no types, and describes only the parameters that need it.
            docstring_options: { warnings: false }
            extensions: [tools/manual_docstrings.py]
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_toc_entry: false
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - From numba, JAX or torch: coming-from.md
  - Writing functions:
      - language.md
      - calling.md
      - arrays.md
      - control-flow.md
      - derivatives.md
      - errors.md
  - What they can call:
      - functions.md
      - linear-algebra.md
      - special.md
      - solvers.md
      - random.md
  - Other libraries:
      - torch.md
      - torch-programs.md
      - torch-models.md
      - jax.md
      - dask.md
      - adjoint.md
  - Saving and shipping:
      - cpp.md
      - onnx.md
      - onnx-loading.md
  - The project:
      - performance.md
      - platforms.md
      - compatibility.md
      - architecture.md
      - Contributing: repository/CONTRIBUTING.md.md
  - API reference:
      - reference/loopwise.md
      - reference/loopwise.xp.md
      - reference/loopwise.xp.linalg.md
      - reference/loopwise.special.md
      - reference/loopwise.solve.md
      - reference/loopwise.random.md
      - reference/loopwise.torch.md
      - reference/loopwise.onnx.md
      - reference/loopwise.adjoint.md
      - reference/loopwise.cpp.md
