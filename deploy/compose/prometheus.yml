global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [rules.yml]
scrape_configs:
  - job_name: gapwatch
    static_configs:
      - targets: [localhost:9469]
