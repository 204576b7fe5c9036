global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: serve
    authorization:
      credentials_file: /tokens/stack
    static_configs:
      - targets: ["serve:8400"]

  # Docker's DNS resolves a service name to the address of every replica.
  - job_name: worker
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 8400
        refresh_interval: 15s
