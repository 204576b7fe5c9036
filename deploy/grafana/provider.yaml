apiVersion: 1
providers:
  - name: flagpost
    type: file
    options:
      path: /etc/grafana/dashboards
