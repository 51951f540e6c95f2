site_name: nervure
site_description: Fast neural-network operators for graphs, point clouds and sequences
site_dir: build/site
use_directory_urls: false  # the pages also open as plain files

theme:
  name: material
  font: false  # no request to a font server
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

# It adds index.md, contributing.md, and the API's pages before the last section of the nav.
hooks: [scripts/mkdocs_hooks.py]
watch: [README.md, CONTRIBUTING.md]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null  # plain Markdown
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - Quick starts:
          - Graphs: start/graphs.md
          - Point clouds: start/points.md
          - Sequences: start/sequences.md
          - Dense layers: start/dense.md
      - Moving from:
          - DGL: dgl.md
          - Open3D: open3d.md
          - popnn: popnn.md
          - MagmaDNN: magmadnn.md
  - Operators:
      - Graphs:
          - graphs.md
          - graph-transforms.md
          - graph-layers.md
          - sampling.md
      - Point clouds:
          - points.md
          - sparse-convolution.md
          - lidar.md
      - Sequences:
          - ctc.md
          - recurrent.md
      - Dense:
          - dense.md
          - convolution.md
  - Training:
      - command.md
      - The engine:
          - tensor.md
          - layers.md
          - training.md
      - Other frameworks:
          - frameworks.md
          - keras.md
      - More hardware:
          - gpu.md
          - distributed.md
          - partitions.md
          - scaling.md
  - Files:
      - formats.md
      - reading-graphs.md
      - reading-images.md
      - datasets.md
      - storage.md
  - Speed:
      - performance.md
      - profiling.md
      - blas.md
  - Development:
      - contributing.md
      - architecture.md
      - adding-an-op.md
