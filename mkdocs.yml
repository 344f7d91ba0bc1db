site_name: fastfusion
site_description: Fuse the outputs of an ensemble of classifiers at close to memory speed
exclude_docs: |
  /site_hooks.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn

theme:
  name: material
  font: false  # the site then fetches nothing from other hosts
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    primary: blue grey

hooks: [docs/site_hooks.py]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}  # several parameters often share one entry
            docstring_section_style: list
            force_inspection: true  # the models' constructors exist only at run time
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Start here:
      - A deep ensemble: deep-ensemble.md
      - A tabular blend: tabular-blend.md
      - A live stream: streams.md
      - The textbook's rules: textbook.md
  - Fusing:
      - Inputs: inputs.md
      - Tensors and gradients: tensors.md
      - Rules: rules.md
      - Combiners: combiners.md
      - Wrappers: wrappers.md
      - Choosing a rule: choosing.md
      - Judging a model: judging.md
  - Files and other libraries:
      - The command line: files.md
      - scikit-learn: scikit-learn.md
      - Dask, Polars, DuckDB and Spark: dask.md
  - In production:
      - Serving: serving.md
      - Model files: model-files.md
      - ONNX: onnx.md
  - Evidence:
      - Performance: performance.md
      - All measurements: measurements.md
      - Reproductions: reproductions.md
  - Reference:
      - Functions: reference/functions.md
      - Classes: reference/classes.md
      - Other modules: reference/modules.md
  - Project:
      - Changes: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
      - Architecture: architecture.md
