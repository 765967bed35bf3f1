site_name: Steadybeat
site_description: A job platform on Celery
site_dir: build/docs
use_directory_urls: false  # So that the pages also open from the disk.
strict: true
exclude_docs: "*.py\n__pycache__/"
hooks: [docs/linked_files.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Getting started:
      - getting-started/tutorial.md
      - getting-started/django-celery-beat.md
      - getting-started/cron.md
  - How-to:
      - how-to/executors.md
      - how-to/schedulers.md
      - how-to/enqueuing.md
      - how-to/jobs-from-code.md
      - how-to/parameters.md
      - how-to/django-tasks.md
      - how-to/testing.md
      - how-to/distributed-runs.md
      - how-to/workflows.md
      - how-to/pools.md
      - how-to/outside-jobs.md
      - how-to/status.md
      - how-to/alerts.md
      - how-to/sentry.md
      - how-to/metrics.md
      - how-to/console.md
      - how-to/upcoming.md
      - how-to/many-runs.md
      - how-to/searching.md
      - how-to/access.md
      - how-to/teams.md
      - how-to/holds.md
      - how-to/sso.md
      - how-to/flower.md
      - how-to/deployment.md
      - how-to/production.md
  - Reference:
      - reference/job-files.md
      - reference/schedules.md
      - reference/policies.md
      - reference/causes.md
      - reference/built-in-executors.md
      - reference/command-line.md
      - reference/configuration.md
      - reference/rest-api.md
      - reference/python-api.md
  - Explanation:
      - guarantees.md
      - architecture.md
      - performance.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.tasklist: {custom_checkbox: true}
  - pymdownx.superfences:
      custom_fences:
        - {name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format ""}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
